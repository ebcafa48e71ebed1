"""The Agents SDK, Pydantic AI and LangChain."""

import os
import unittest
from typing import Any

import agents
import anthropic
import openai
import pydantic_ai
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from scenes import CRASH, DIMENSIONS, FORECAST, QUESTION, REPLY, THINK, Case, Forecast
from stack import MODEL, ORIGIN, SETUP, ask, client

ACCESS: dict[str, Any] = {"base_url": SETUP["base_url"], "api_key": SETUP["keys"]["funded"]}


def setUpModule() -> None:
    """The Agents SDK uploads traces by default, and LangChain does if the developer's shell says so."""
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    os.environ["LANGSMITH_TRACING_V2"] = "false"


class AgentsSdk(Case, unittest.IsolatedAsyncioTestCase):
    async def streamed(self, items: Any, **settings: Any) -> agents.RunResultStreaming:
        async with openai.AsyncOpenAI(**ACCESS) as funded:
            # In a plain string, the SDK takes what precedes a slash for the name of a provider.
            model = agents.OpenAIResponsesModel(MODEL, funded)
            run = agents.Runner.run_streamed(agents.Agent("Forecaster", model=model, **settings), items)
            async for _ in run.stream_events():
                pass
        return run

    async def test_a_streamed_tool_round_trip(self) -> None:
        run = await self.streamed(QUESTION, instructions="Be brief.", tools=[agents.function_tool(self.weather)])
        self.assert_round_trip(run.final_output)
        self.assertGreater(run.context_wrapper.usage.output_tokens, 0)

    async def test_structured_output(self) -> None:
        self.assertEqual((await self.streamed(QUESTION, output_type=Forecast)).final_output, FORECAST)

    async def test_reasoning_goes_back_in_a_second_turn(self) -> None:
        first = await self.streamed(THINK)
        self.assertEqual([item.type for item in first.new_items], ["reasoning_item", "message_output_item"])
        self.assertEqual((await self.streamed(first.to_input_list() + ask("Go on."))).final_output, REPLY)

    async def test_a_broken_stream_raises(self) -> None:
        with self.assertLogs("openai.agents", "ERROR"), self.assertRaises(openai.APIError) as raised:
            await self.streamed(CRASH)
        self.assertEqual(raised.exception.type, "server_error")


class PydanticAi(Case, unittest.IsolatedAsyncioTestCase):
    async def streamed(self, prompt: str, history: Any = None, **settings: Any) -> tuple[Any, list[Any]]:
        model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(**ACCESS))
        async with (
            pydantic_ai.Agent(model, **settings) as agent,
            agent.run_stream(prompt, message_history=history) as run,
        ):
            return await run.get_output(), run.all_messages()

    async def test_a_streamed_tool_round_trip(self) -> None:
        answer, _ = await self.streamed(QUESTION, instructions="Be brief.", tools=[self.weather])
        self.assert_round_trip(answer)

    async def test_structured_output(self) -> None:
        answer, _ = await self.streamed(QUESTION, output_type=Forecast)
        self.assertEqual(answer, FORECAST)

    async def test_reasoning_goes_back_in_a_second_turn(self) -> None:
        _, history = await self.streamed(THINK)
        self.assertEqual([part.part_kind for part in history[-1].parts], ["thinking", "text"])
        answer, _ = await self.streamed("Go on.", history)
        self.assertEqual(answer, REPLY)

    async def test_a_broken_stream_raises(self) -> None:
        with self.assertRaises(pydantic_ai.ModelHTTPError) as raised:
            await self.streamed(CRASH)
        self.assertEqual(raised.exception.body["type"], "server_error")


def gathered(model: Any, prompt: Any) -> Any:
    first, *rest = model.stream(prompt)
    return sum(rest, first)


def over_chat() -> ChatOpenAI:
    return ChatOpenAI(model=MODEL, **ACCESS)


def over_responses() -> ChatOpenAI:
    return ChatOpenAI(model=MODEL, **ACCESS, use_responses_api=True)


def over_messages(**settings: Any) -> ChatAnthropic:
    return ChatAnthropic(model=MODEL, **ACCESS | {"base_url": ORIGIN}, **settings)


class LangChain(Case):
    def test_a_streamed_tool_round_trip(self) -> None:
        weather = tool(self.weather)
        for over in [over_chat, over_responses, over_messages]:
            with self.subTest(over.__name__):
                self.cities.clear()
                model = over().bind_tools([weather])
                first = gathered(model, QUESTION)
                [call] = first.tool_calls
                self.assert_round_trip(gathered(model, [HumanMessage(QUESTION), first, weather.invoke(call)]).text)

    def test_structured_output(self) -> None:
        for over in [over_chat, over_responses, over_messages]:
            with self.subTest(over.__name__):
                self.assertEqual(over().with_structured_output(Forecast).invoke(QUESTION), FORECAST)

    def test_reasoning_goes_back_in_a_second_turn(self) -> None:
        for model in [over_responses(), over_messages(thinking={"type": "enabled", "budget_tokens": 1024})]:
            with self.subTest(type(model).__name__):
                first = gathered(model, THINK)
                self.assertTrue(first.content_blocks[0]["reasoning"])
                self.assertEqual(gathered(model, [HumanMessage(THINK), first, HumanMessage("Go on.")]).text, REPLY)

    def test_streamed_usage_is_counted_once(self) -> None:
        for over in [over_responses, over_messages]:
            with self.subTest(over.__name__):
                whole, streamed = over().invoke(QUESTION), gathered(over(), QUESTION)
                self.assertEqual(streamed.usage_metadata["total_tokens"], whole.usage_metadata["total_tokens"])

    def test_a_broken_stream_raises(self) -> None:
        for over, kind, name in [
            (over_chat, openai.APIError, "server_error"),
            (over_responses, openai.APIError, "server_error"),
            (over_messages, anthropic.APIStatusError, "api_error"),
        ]:
            with self.subTest(over.__name__):
                with self.assertRaises(kind) as raised:
                    gathered(over(), CRASH)
                self.assertEqual(raised.exception.type, name)

    def test_embeddings(self) -> None:
        model, texts = SETUP["embedding_model"], ["Oslo", "Lima"]
        # By default it downloads OpenAI's tokenizer and sends that one's token ids in place of the text.
        vectors = OpenAIEmbeddings(model=model, **ACCESS, check_embedding_ctx_length=False).embed_documents(texts)
        self.assertEqual([len(vector) for vector in vectors], [DIMENSIONS] * 2)
        with client() as funded:
            direct = funded.embeddings.create(model=model, input=texts)
        self.assertEqual(vectors, [item.embedding for item in direct.data])
