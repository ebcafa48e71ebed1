"""OpenAI's Python SDK on /v1/responses and /v1/embeddings."""

import base64
import struct
from typing import Any

import openai
from scenes import CRASH, DIMENSIONS, FORECAST, QUESTION, REPLY, THINK, Case, Forecast
from stack import MODEL, SETUP, ask, client


class Responses(Case):
    def setUp(self) -> None:
        self.client = self.enterContext(client())

    def streamed(self, items: Any, **fields: Any) -> Any:
        with self.client.responses.stream(model=MODEL, input=items, **fields) as stream:
            events = list(stream)
            response = stream.get_final_response()
        self.assertEqual([event.sequence_number for event in events], list(range(len(events))))
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        self.assertEqual("".join(deltas), response.output_text)
        self.assert_priced(response.usage)
        return response

    def test_a_reply_is_the_same_streamed_or_not(self) -> None:
        whole = self.client.responses.create(model=MODEL, instructions="Be brief.", input=QUESTION)
        streamed = self.streamed(QUESTION, instructions="Be brief.")
        self.assertEqual((whole.status, whole.output_text, streamed.output_text), ("completed", REPLY, REPLY))
        self.assertEqual(whole.usage.total_tokens, streamed.usage.total_tokens)
        self.assert_priced(whole.usage)

    def test_a_streamed_tool_round_trip(self) -> None:
        tools = [openai.pydantic_function_tool(Forecast, name="weather")]
        [call] = self.streamed(QUESTION, tools=tools).output
        self.assertEqual((call.name, call.parsed_arguments), ("weather", FORECAST))
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is sunny."}
        self.assertEqual(self.streamed([*ask(QUESTION), call, result], tools=tools).output_text, REPLY)

    def test_structured_output(self) -> None:
        whole = self.client.responses.parse(model=MODEL, input=QUESTION, text_format=Forecast)
        self.assertEqual(whole.output_parsed, FORECAST)
        # The SDK's own item goes back, with all that the SDK added to it.
        items = [*ask(QUESTION), *whole.output, *ask("And tomorrow?")]
        self.assertEqual(self.streamed(items, text_format=Forecast).output_parsed, FORECAST)

    def test_reasoning_goes_back_in_a_second_turn(self) -> None:
        first = self.streamed(THINK, reasoning={"effort": "low", "summary": "auto"})
        self.assertEqual([item.type for item in first.output], ["reasoning", "message"])
        self.assertTrue(first.output[0].summary[0].text)
        for items in [first.output, [item.model_dump() for item in first.output]]:
            self.assertEqual(self.streamed([*ask(THINK), *items, *ask("Go on.")]).output_text, REPLY)

    def test_an_output_limit_leaves_a_response_incomplete(self) -> None:
        response = self.client.responses.create(model=MODEL, input=QUESTION, max_output_tokens=4)
        self.assertEqual((response.status, response.incomplete_details.reason), ("incomplete", "max_output_tokens"))

    def test_a_broken_stream_raises(self) -> None:
        with self.assertRaises(openai.APIError) as raised:
            self.streamed(CRASH)
        self.assertEqual(raised.exception.type, "server_error")
        stream = self.client.responses.create(model=MODEL, input=CRASH, stream=True)
        with self.assertRaises(openai.APIError) as raised:
            list(stream)
        self.assertEqual(raised.exception.type, "server_error")

    def test_stored_state_is_refused(self) -> None:
        for name, value in [("previous_response_id", "resp_1"), ("store", True)]:
            with self.assertRaises(openai.BadRequestError) as raised:
                self.client.responses.create(model=MODEL, input=QUESTION, **{name: value})
            self.assertEqual(raised.exception.param, name)

    def test_chat_and_completions_are_priced_too(self) -> None:
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        for endpoint, prompt in [
            (self.client.chat.completions, {"messages": ask(QUESTION)}),
            (self.client.completions, {"prompt": QUESTION}),
        ]:
            self.assert_priced(endpoint.create(model=MODEL, **prompt).usage)
            *_, last = endpoint.create(model=MODEL, **prompt, **streaming)
            self.assert_priced(last.usage)


class Embeddings(Case):
    def test_floats_and_base64_hold_the_same_values(self) -> None:
        request: dict[str, Any] = {"model": SETUP["embedding_model"], "input": ["Oslo", "Lima"]}
        with client() as funded:
            default = funded.embeddings.create(**request)
            floats = funded.embeddings.create(**request, encoding_format="float")
            encoded = funded.embeddings.create(**request, encoding_format="base64")
        packed = [base64.b64decode(item.embedding) for item in encoded.data]
        self.assertNotEqual(*packed)
        for reply in [default, floats]:
            self.assertEqual([struct.pack(f"<{DIMENSIONS}f", *item.embedding) for item in reply.data], packed)
            self.assertEqual([item.index for item in reply.data], [0, 1])
            self.assertEqual(reply.usage.prompt_tokens, encoded.usage.total_tokens)
            self.assert_priced(reply.usage)
