"""What the agent suites ask, and what the simulated engine answers."""

import unittest
from typing import Any, Literal

import anthropic
import pydantic
from stack import ORIGIN, SETUP

QUESTION = "What is the weather in Oslo?"
REPLY = "This is a simulated reply from saltgate's built-in engine. No model is running."
# tests/e2e/sdk.rs makes the engine reason before it answers the first, and fail while it answers the second.
THINK = "Think first."
CRASH = "Crash midway."
DIMENSIONS = 16


class Forecast(pydantic.BaseModel):
    """The weather in a city."""

    city: Literal["Oslo", "Lima"]
    priority: Literal["low", "high"]


# The simulated engine takes the first of each choice.
FORECAST = Forecast(city="Oslo", priority="low")
WEATHER_FOR_MESSAGES: dict[str, Any] = {
    "name": "weather",
    "input_schema": Forecast.model_json_schema() | {"additionalProperties": False},
}


def anthropic_client(key: str = "funded", max_retries: int = 0) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=ORIGIN, api_key=SETUP["keys"][key], max_retries=max_retries, timeout=120)


def prompt_tokens(usage: anthropic.types.Usage) -> int:
    """Anthropic's `input_tokens` leaves out what was cached."""
    return usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.cities: list[str] = []

        def weather(city: Literal["Oslo", "Lima"]) -> str:
            """The weather in a city."""
            self.cities.append(city)
            return "It is sunny."

        self.weather = weather

    def assert_round_trip(self, answer: object) -> None:
        self.assertEqual((self.cities, answer), (["Oslo"], REPLY))

    def assert_priced(self, usage: Any) -> None:
        self.assertIsInstance(usage.cost, float)
        self.assertGreater(usage.cost, 0)
