"""The Python SDK against any engine."""

import itertools
import unittest
from typing import Any, Literal

import openai
import pydantic
from stack import MODEL, SETUP, ask, client, keep_receipt

HELLO: dict[str, Any] = {"model": MODEL, "messages": ask("Say hello."), "max_tokens": 8, "temperature": 0}
STORY: dict[str, Any] = {"model": MODEL, "prompt": "Once upon a time", "max_tokens": 8, "temperature": 0}


class Forecast(pydantic.BaseModel):
    """The weather in a city."""

    city: Literal["Oslo", "Lima"]
    priority: Literal["low", "high"]


WEATHER: dict[str, Any] = {
    "model": MODEL,
    "tools": [openai.pydantic_function_tool(Forecast, name="weather")],
    # A model that never saw the markup of a call spells it out letter by letter.
    "max_tokens": 120,
    "temperature": 0,
}
CALL_WEATHER = {"type": "function", "function": {"name": "weather"}}


class Replies(unittest.TestCase):
    def setUp(self) -> None:
        self.client = client()
        self.addCleanup(self.client.close)

    def test_models(self) -> None:
        self.assertEqual([model.id for model in self.client.models.list()], [MODEL])
        self.assertEqual(self.client.models.retrieve(MODEL).id, MODEL)

    def test_chat_is_the_same_streamed_or_not(self) -> None:
        whole = self.client.chat.completions.create(**HELLO)
        keep_receipt(whole._request_id, whole.usage)
        choices = [chunk.choices[0] for chunk in self.client.chat.completions.create(**HELLO, stream=True)]
        self.assertTrue(whole.choices[0].message.content)
        self.assertEqual("".join(choice.delta.content or "" for choice in choices), whole.choices[0].message.content)
        self.assertEqual(choices[-1].finish_reason, whole.choices[0].finish_reason)

    def test_a_completion_is_the_same_streamed_or_not(self) -> None:
        whole = self.client.completions.create(**STORY)
        keep_receipt(whole._request_id, whole.usage)
        chunks = self.client.completions.create(**STORY, stream=True)
        self.assertTrue(whole.choices[0].text)
        self.assertEqual("".join(chunk.choices[0].text for chunk in chunks), whole.choices[0].text)

    def test_usage_comes_once_and_only_on_request(self) -> None:
        for endpoint, request in [(self.client.chat.completions, HELLO), (self.client.completions, STORY)]:
            self.assertEqual({chunk.usage for chunk in endpoint.create(**request, stream=True)}, {None})
            stream = endpoint.create(**request, stream=True, stream_options={"include_usage": True})
            *chunks, last = stream
            self.assertEqual({chunk.usage for chunk in chunks}, {None})
            self.assertEqual(last.choices, [])
            keep_receipt(stream.response.headers["x-request-id"], last.usage)

    def test_a_tool_round_trip(self) -> None:
        messages = ask("What is the weather in Oslo?")
        reply = self.client.chat.completions.parse(**WEATHER, messages=messages, tool_choice=CALL_WEATHER)
        self.answer_the_call(messages, reply.choices[0].message)

    def test_a_streamed_tool_round_trip(self) -> None:
        messages = ask("What is the weather in Lima?")
        with self.client.chat.completions.stream(**WEATHER, messages=messages, tool_choice=CALL_WEATHER) as stream:
            self.answer_the_call(messages, stream.get_final_completion().choices[0].message)

    def answer_the_call(self, messages: list[Any], message: Any) -> None:
        """Sends the SDK's own message back, with all that the SDK added to it."""
        [call] = message.tool_calls
        self.assertEqual(call.function.name, "weather")
        self.assertIsInstance(call.function.parsed_arguments, Forecast)
        messages = [*messages, message, {"role": "tool", "tool_call_id": call.id, "content": "It is sunny."}]
        answer = self.client.chat.completions.create(**WEATHER | {"max_tokens": 8}, messages=messages)
        self.assertTrue(answer.choices[0].message.content)

    def test_structured_output(self) -> None:
        request = HELLO | {"messages": ask("Give Oslo's forecast as JSON."), "max_tokens": 60}
        reply = self.client.chat.completions.parse(**request, response_format=Forecast)
        self.assertIsInstance(reply.choices[0].message.parsed, Forecast)
        with self.client.chat.completions.stream(**request, response_format=Forecast) as stream:
            self.assertIsInstance(stream.get_final_completion().choices[0].message.parsed, Forecast)

    def test_padding_changes_nothing_that_is_read(self) -> None:
        def read(reader: openai.OpenAI) -> tuple[object, ...]:
            chunks = reader.chat.completions.create(**HELLO, stream=True)
            text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            with reader.chat.completions.stream(**WEATHER, messages=ask("Lima?"), tool_choice=CALL_WEATHER) as stream:
                [call] = stream.get_final_completion().choices[0].message.tool_calls or []
            story = "".join(chunk.choices[0].text for chunk in reader.completions.create(**STORY, stream=True))
            whole = reader.chat.completions.create(**HELLO).choices[0].message.content
            return text, call.function.name, type(call.function.parsed_arguments), story, whole

        with client("padded") as padded:
            self.assertEqual(read(padded), read(self.client))
            self.assertIn("obfuscation", padded.chat.completions.create(**HELLO).to_dict())

    def test_leaving_a_stream(self) -> None:
        endless = {"model": MODEL, "max_tokens": 2000, "stream": True, "extra_body": {"ignore_eos": True}}
        with client("leaving") as leaving:
            with leaving.chat.completions.create(**endless, messages=ask("Count forever.")) as stream:
                self.assertEqual(len(list(itertools.islice(stream, 3))), 3)
            with leaving.completions.create(**endless, prompt="Count forever.") as stream:
                self.assertEqual(len(list(itertools.islice(stream, 3))), 3)


class Refusals(unittest.TestCase):
    def test_each_refusal_has_its_type_and_code(self) -> None:
        cases = [
            ("funded", {"extra_body": {"cache_salt": "a"}}, openai.BadRequestError, "invalid_request"),
            ("funded", {"messages": ask("word " * 9000)}, openai.BadRequestError, "context_length_exceeded"),
            ("unknown", {}, openai.AuthenticationError, "invalid_api_key"),
            ("broke", {}, openai.APIStatusError, "insufficient_balance"),
            ("suspended", {}, openai.PermissionDeniedError, "tenant_suspended"),
            ("funded", {"model": "no/such-model"}, openai.NotFoundError, "model_not_found"),
            ("funded", {"messages": ask("a" * SETUP["body_limit_bytes"])}, openai.APIStatusError, "body_too_large"),
        ]
        for (key, fields, kind, code), stream in itertools.product(cases, [False, True]):
            with self.subTest(code=code, stream=stream), client(key, max_retries=2) as refused:
                with self.assertRaises(kind) as raised:
                    refused.chat.completions.create(**HELLO | fields, stream=stream)
                self.assertIs(type(raised.exception), kind)
                self.assertEqual(raised.exception.code, code)
                self.assertEqual(raised.exception.request.headers["x-stainless-retry-count"], "0")

    def test_a_bad_field_is_named(self) -> None:
        with client() as funded, self.assertRaises(openai.BadRequestError) as raised:
            funded.chat.completions.create(model=MODEL, messages=[{"role": "function", "content": "a"}])
        self.assertEqual(raised.exception.param, "messages[0].role")

    def test_the_engines_refusal_of_a_stream_is_a_status(self) -> None:
        with client() as funded, self.assertRaises(openai.BadRequestError):
            funded.chat.completions.create(**HELLO, n=2, stream=True)

    def test_a_rate_limit_says_how_long_to_wait(self) -> None:
        with client("throttled") as throttled, self.assertRaises(openai.RateLimitError) as raised:
            # The limit is one a minute, and a minute may end between two requests.
            for _ in range(3):
                throttled.completions.create(**STORY | {"max_tokens": 1})
        headers = raised.exception.response.headers
        self.assertEqual(raised.exception.code, "rpm")
        self.assertIn(int(headers["retry-after-ms"]), range(1, 60_001))
        self.assertEqual(headers["x-ratelimit-limit-requests"], "1")
