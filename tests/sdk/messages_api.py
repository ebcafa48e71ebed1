"""Anthropic's Python SDK on /v1/messages."""

import itertools
import time
from typing import Any

import anthropic
import openai
from scenes import (
    CRASH,
    FORECAST,
    QUESTION,
    REPLY,
    THINK,
    WEATHER_FOR_MESSAGES,
    Case,
    Forecast,
    anthropic_client,
    prompt_tokens,
)
from stack import MODEL, ORIGIN, SETUP, ask, client

LIMITED: dict[str, Any] = {"model": MODEL, "max_tokens": 2048}
HELLO = LIMITED | {"messages": ask(QUESTION)}


def generation(request_id: str) -> dict[str, Any]:
    """Waits for a request's bill, which reaches the ledger after its reply."""
    with client(max_retries=2) as funded:
        for _ in range(120):
            try:
                return funded.get(f"/generation?id={request_id}", cast_to=object)["data"]
            except openai.NotFoundError:
                time.sleep(0.5)
    raise TimeoutError(f"{request_id} was never billed")


class Messages(Case):
    def setUp(self) -> None:
        super().setUp()
        self.client = self.enterContext(anthropic_client())

    def streamed(self, messages: list[Any], **fields: Any) -> Any:
        with self.client.messages.stream(**LIMITED, messages=messages, **fields) as stream:
            # The helper's final message keeps only the usage fields that the SDK knows.
            [usage] = [event.usage for event in stream if event.type == "message_delta"]
            self.assert_priced(usage)
            return stream.get_final_message()

    def test_a_reply_is_the_same_streamed_or_not(self) -> None:
        whole = self.client.messages.create(**HELLO, system="Be brief.")
        streamed = self.streamed(ask(QUESTION), system="Be brief.")
        for message in [whole, streamed]:
            self.assertEqual(([block.text for block in message.content], message.stop_reason), ([REPLY], "end_turn"))
        self.assertEqual(prompt_tokens(whole.usage), prompt_tokens(streamed.usage))
        self.assertEqual(whole.usage.output_tokens, streamed.usage.output_tokens)
        self.assert_priced(whole.usage)

    def test_a_streamed_tool_round_trip(self) -> None:
        first = self.streamed(ask(QUESTION), tools=[WEATHER_FOR_MESSAGES])
        [call] = first.content
        self.assertEqual((first.stop_reason, call.name, call.input), ("tool_use", "weather", FORECAST.model_dump()))
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is sunny."}
        messages = [*ask(QUESTION), {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        self.assertEqual(self.streamed(messages, tools=[WEATHER_FOR_MESSAGES]).content[0].text, REPLY)

    def test_the_tool_runner_does_without_a_thread(self) -> None:
        """It asks for a thread on the server first, and sends the whole history once that is refused."""
        runner = self.client.beta.messages.tool_runner(**HELLO, tools=[anthropic.beta_tool(self.weather)], stream=True)
        call, answer = [stream.get_final_message() for stream in runner]
        self.assert_round_trip(answer.content[0].text)
        self.assertGreater(prompt_tokens(answer.usage), prompt_tokens(call.usage))

    def test_structured_output(self) -> None:
        self.assertEqual(self.client.messages.parse(**HELLO, output_format=Forecast).parsed_output, FORECAST)
        self.assertEqual(self.streamed(ask(QUESTION), output_format=Forecast).parsed_output, FORECAST)

    def test_thinking_goes_back_in_a_second_turn(self) -> None:
        thinking = {"type": "enabled", "budget_tokens": 1024}
        first = self.streamed(ask(THINK), thinking=thinking)
        self.assertEqual([block.type for block in first.content], ["thinking", "text"])
        self.assertTrue(first.content[0].thinking)
        messages = [*ask(THINK), {"role": "assistant", "content": first.content}, *ask("Go on.")]
        self.assertEqual(self.streamed(messages, thinking=thinking).content[-1].text, REPLY)

    def test_the_count_is_what_is_billed(self) -> None:
        prompt = {"messages": ask(QUESTION), "system": "Be brief.", "tools": [WEATHER_FOR_MESSAGES]}
        counted = self.client.messages.count_tokens(model=MODEL, **prompt).input_tokens
        message = self.client.messages.create(**LIMITED, **prompt)
        bill = generation(message._request_id)
        self.assertEqual((prompt_tokens(message.usage), bill["tokens_prompt"]), (counted, counted))
        self.assertEqual(bill["total_cost"], message.usage.cost)

    def test_models(self) -> None:
        self.assertIn(MODEL, [model.id for model in self.client.models.list()])

    def test_either_header_carries_the_key(self) -> None:
        key = SETUP["keys"]["funded"]
        # The SDK sends a bearer token unless told otherwise. Its older versions send only `x-api-key`.
        older = {"Authorization": anthropic.omit, "X-Api-Key": key}
        for expected, headers in [("authorization", {}), ("x-api-key", older)]:
            with self.subTest(expected), anthropic.Anthropic(base_url=ORIGIN, auth_token=key) as keyed:
                reply = keyed.messages.with_raw_response.create(**HELLO, extra_headers=headers)
                self.assertEqual({"authorization", "x-api-key"} & set(reply.http_request.headers), {expected})
                self.assertEqual(reply.parse().content[0].text, REPLY)

    def test_a_broken_stream_raises(self) -> None:
        stream = self.client.messages.create(**LIMITED, messages=ask(CRASH), stream=True)
        with self.assertRaises(anthropic.APIStatusError) as raised:
            list(stream)
        self.assertEqual(raised.exception.type, "api_error")


class Refusals(Case):
    def test_each_refusal_has_its_class_and_type(self) -> None:
        oversized = {"messages": ask("a" * SETUP["body_limit_bytes"])}
        cases = [
            ("funded", {"extra_body": {"cache_salt": "a"}}, anthropic.BadRequestError, "invalid_request_error"),
            ("unknown", {}, anthropic.AuthenticationError, "authentication_error"),
            ("broke", {}, anthropic.PaymentRequiredError, "billing_error"),
            ("suspended", {}, anthropic.PermissionDeniedError, "permission_error"),
            ("funded", {"model": "no/such-model"}, anthropic.NotFoundError, "not_found_error"),
            ("funded", oversized, anthropic.ContentTooLargeError, "request_too_large"),
        ]
        for (key, fields, kind, name), stream in itertools.product(cases, [False, True]):
            with self.subTest(name, stream=stream), anthropic_client(key, max_retries=2) as refused:
                with self.assertRaises(kind) as raised:
                    refused.messages.create(**HELLO | fields, stream=stream)
                error = raised.exception
                self.assertEqual((error.body["type"], error.body["error"]["type"]), ("error", name))
                self.assertEqual(error.request.headers["x-stainless-retry-count"], "0")

    def test_a_rate_limit(self) -> None:
        with anthropic_client("throttled") as throttled, self.assertRaises(anthropic.RateLimitError) as raised:
            # The limit is one a minute, and a minute may end between two requests.
            for _ in range(3):
                throttled.messages.create(**HELLO | {"max_tokens": 1})
        self.assertEqual(raised.exception.type, "rate_limit_error")
