// Starts the machine's own Chromium for Playwright.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const NAMES = ["chromium", "chromium-browser"];
// Without these, Chromium calls its makers' servers as it starts.
const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export function launch() {
  const folders = process.env.PATH.split(delimiter);
  const executablePath = NAMES.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!executablePath) throw new Error("chromium is not on the PATH; on Debian, `apt install chromium`");
  return chromium.launch({ executablePath, args: FLAGS });
}
