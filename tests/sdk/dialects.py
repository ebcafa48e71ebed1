"""Responses and Messages against any engine."""

import json
from typing import Any

from scenes import (
    QUESTION,
    WEATHER_FOR_MESSAGES,
    Case,
    Forecast,
    anthropic_client,
    prompt_tokens,
)
from stack import MODEL, ask, client

HELLO = ask("Say hello.")
TEXT_TOKENS = 8
# A model that never saw the markup of a call spells it out letter by letter.
CALL_TOKENS = 120


class Dialects(Case):
    def setUp(self) -> None:
        self.openai = self.enterContext(client())
        self.anthropic = self.enterContext(anthropic_client())

    def response(self, items: list[Any], stream: bool, limit: int, **fields: Any) -> Any:
        request = {"model": MODEL, "input": items, "max_output_tokens": limit, "temperature": 0, **fields}
        if not stream:
            return self.openai.responses.create(**request)
        with self.openai.responses.stream(**request) as events:
            # The helper has no final response for one that the output limit ended.
            *earlier, last = events
        deltas = [event.delta for event in earlier if event.type == "response.output_text.delta"]
        self.assertEqual("".join(deltas), last.response.output_text)
        return last.response

    def message(self, messages: list[Any], stream: bool, limit: int, **fields: Any) -> Any:
        request = {"model": MODEL, "messages": messages, "max_tokens": limit, "extra_body": {"temperature": 0}}
        if not stream:
            return self.anthropic.messages.create(**request, **fields)
        with self.anthropic.messages.stream(**request, **fields) as events:
            return events.get_final_message()

    def test_each_dialect_says_and_counts_what_chat_does(self) -> None:
        chat = self.openai.chat.completions.create(model=MODEL, messages=HELLO, max_tokens=TEXT_TOKENS, temperature=0)
        [choice] = chat.choices
        self.assertTrue(choice.message.content)
        expected = (choice.message.content, chat.usage.prompt_tokens, chat.usage.completion_tokens)
        status, stop_reason = {"stop": ("completed", "end_turn"), "length": ("incomplete", "max_tokens")}[
            choice.finish_reason
        ]
        for stream in [False, True]:
            with self.subTest("responses", stream=stream):
                response = self.response(HELLO, stream, TEXT_TOKENS)
                usage = response.usage
                self.assertEqual((response.output_text, usage.input_tokens, usage.output_tokens), expected)
                self.assertEqual(response.status, status)
                self.assert_priced(usage)
            with self.subTest("messages", stream=stream):
                message = self.message(HELLO, stream, TEXT_TOKENS)
                usage = message.usage
                self.assertEqual((message.content[-1].text, prompt_tokens(usage), usage.output_tokens), expected)
                self.assertEqual(message.stop_reason, stop_reason)

    def test_a_tool_round_trip_in_responses(self) -> None:
        schema = WEATHER_FOR_MESSAGES["input_schema"]
        tools = [{"type": "function", "name": "weather", "parameters": schema, "strict": True}]
        forced = {"type": "function", "name": "weather"}
        for stream in [False, True]:
            with self.subTest(stream=stream):
                call = self.response(ask(QUESTION), stream, CALL_TOKENS, tools=tools, tool_choice=forced).output[-1]
                self.assertEqual((call.name, set(json.loads(call.arguments))), ("weather", set(Forecast.model_fields)))
                result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is sunny."}
                answer = self.response([*ask(QUESTION), call, result], stream, TEXT_TOKENS, tools=tools)
                self.assertTrue(answer.output_text)

    def test_a_tool_round_trip_in_messages(self) -> None:
        tools = [WEATHER_FOR_MESSAGES | {"strict": True}]
        forced = {"type": "tool", "name": "weather"}
        for stream in [False, True]:
            with self.subTest(stream=stream):
                first = self.message(ask(QUESTION), stream, CALL_TOKENS, tools=tools, tool_choice=forced)
                call = first.content[-1]
                self.assertEqual(first.stop_reason, "tool_use")
                self.assertEqual((call.name, set(call.input)), ("weather", set(Forecast.model_fields)))
                result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is sunny."}
                turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
                answer = self.message(ask(QUESTION) + turns, stream, TEXT_TOKENS, tools=tools)
                self.assertTrue(answer.content[-1].text)

    def test_the_count_is_the_prompt(self) -> None:
        prompt = {"system": "Be brief.", "tools": [WEATHER_FOR_MESSAGES]}
        counted = self.anthropic.messages.count_tokens(model=MODEL, messages=HELLO, **prompt)
        self.assertEqual(counted.input_tokens, prompt_tokens(self.message(HELLO, False, 1, **prompt).usage))
