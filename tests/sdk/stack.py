"""The running stack that tests/e2e/sdk.rs describes in SALTGATE_SDK_SETUP."""

import json
import os
from typing import Any

from openai import OpenAI
from openai.types import CompletionUsage

SETUP: dict[str, Any] = json.loads(os.environ["SALTGATE_SDK_SETUP"])
MODEL: str = SETUP["model"]
ORIGIN: str = SETUP["base_url"].removesuffix("/v1")


def client(key: str = "funded", max_retries: int = 0) -> OpenAI:
    return OpenAI(base_url=SETUP["base_url"], api_key=SETUP["keys"][key], max_retries=max_retries, timeout=120)


def ask(text: str) -> list[Any]:
    return [{"role": "user", "content": text}]


def keep_receipt(request_id: str, usage: CompletionUsage) -> None:
    """The caller compares each receipt with the bill."""
    with open(SETUP["receipts"], "a") as receipts:
        print(json.dumps({"request_id": request_id, "usage": usage.model_dump()}), file=receipts)
