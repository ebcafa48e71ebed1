"""The Python SDK against the faults that tests/e2e/sdk.rs gives the simulated engine."""

import asyncio
import unittest
import urllib.request

import openai
from stack import MODEL, SETUP, ask, client, keep_receipt


def engine_has(text: str) -> bool:
    with urllib.request.urlopen(SETUP["engine_url"] + "/sim/requests") as log:
        return text.encode() in log.read()


class Failures(unittest.TestCase):
    def test_an_engine_failure_is_a_server_error(self) -> None:
        for stream in [False, True]:
            with client() as funded, self.assertRaises(openai.InternalServerError):
                funded.chat.completions.create(model=MODEL, messages=ask("Always fail."), stream=stream)

    def test_the_sdk_retries_a_passing_failure(self) -> None:
        with client(max_retries=2) as funded:
            reply = funded.chat.completions.create(model=MODEL, messages=ask("Fail once."))
        keep_receipt(reply._request_id, reply.usage)

    def test_a_broken_stream_raises_after_its_chunks(self) -> None:
        for prompt in ["Crash midway.", "Vanish midway."]:
            chunks = []
            with client() as funded, self.assertRaises(openai.APIError) as raised:
                chunks.extend(funded.chat.completions.create(model=MODEL, messages=ask(prompt), stream=True))
            self.assertEqual(len(chunks), 3)
            self.assertEqual(raised.exception.type, "server_error")


class Cancelling(unittest.IsolatedAsyncioTestCase):
    async def test_a_request_is_cancelled_before_its_reply(self) -> None:
        async with openai.AsyncOpenAI(base_url=SETUP["base_url"], api_key=SETUP["keys"]["leaving"]) as leaving:
            request = asyncio.create_task(leaving.chat.completions.create(model=MODEL, messages=ask("Never answer.")))
            while not request.done() and not await asyncio.to_thread(engine_has, "Never answer."):
                pass
            request.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await request
