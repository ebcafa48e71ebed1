// Makes docs/console.png: the Pools page of a running `saltgate up`, under a light load that its own tenant pays for.
//
//   node tests/sdk/console-picture.js .saltgate/stack.json docs/console.png

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "./console-browser.js";

const SECONDS = 60;
const CLIENTS = 6;
const INSTRUCTIONS = "Answer briefly, and name your sources. ".repeat(40);

const [stackFile, picture] = process.argv.slice(2);
const { control, proxies, api_key, models } = JSON.parse(readFileSync(stackFile));
const end = Date.now() + 1000 * SECONDS;

async function client() {
  while (Date.now() < end) {
    const question = `${Math.random()} ${"Why? ".repeat(Math.random() * 300)}`;
    const messages = [
      { role: "system", content: INSTRUCTIONS },
      { role: "user", content: question },
    ];
    const response = await fetch(`${proxies[0].url}/v1/chat/completions`, {
      method: "POST",
      headers: { authorization: `Bearer ${api_key}`, "content-type": "application/json" },
      body: JSON.stringify({ model: models[0], messages, stream: true, max_tokens: 128, ignore_eos: true }),
    });
    const reply = await response.text();
    if (!response.ok) throw new Error(reply);
    await sleep(Math.random() * 500);
  }
}

async function watch() {
  const browser = await launch();
  const page = await browser.newPage({ viewport: { width: 1280, height: 600 }, deviceScaleFactor: 1.5 });
  await page.goto(`${control.url}/console/#token=${control.token}`);
  await sleep(end - Date.now());
  await page.screenshot({ path: picture, fullPage: true });
  await browser.close();
}

await Promise.all([watch(), ...Array.from({ length: CLIENTS }, client)]);
