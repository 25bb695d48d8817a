"""OpenRouter, and any other server that speaks OpenAI's chat protocol."""

from functools import cache
from math import inf
from typing import Any

from openai import OpenAI

from tarebook import clock
from tarebook.llm import prices
from tarebook.llm.config import Link
from tarebook.llm.messages import Attempt, Request
from tarebook.llm.providers.outcomes import counted, ending

OUTCOMES = {"stop": "ok", "length": "cut_off", "content_filter": "blocked"}


@cache
def client(link: Link, timeout: float) -> OpenAI:
    # A retry inside the SDK would be a second bill on one reservation.
    return OpenAI(api_key=link.key, base_url=link.url, timeout=timeout, max_retries=0)


def send(sdk: OpenAI, link: Link, request: Request) -> Attempt:
    extra: dict[str, Any] = {}
    if request.schema:
        form = {"name": "reply", "schema": request.json_schema}
        extra["response_format"] = {"type": "json_schema", "json_schema": form}
    if link.provider == "openrouter" and not link.free:
        # One model has many hosts at many prices. Allow only those that the reservation covers.
        prompt, completion = prices.rates_per_million(link, request, clock.now())
        extra["provider"] = {"max_price": {"prompt": prompt, "completion": completion}}
    body: dict[str, Any] = sdk.chat.completions.create(
        model=link.model,
        max_tokens=request.max_tokens,
        messages=[{"role": "user", "content": request.text}],
        extra_body=extra,
    ).to_dict(warnings=False)
    used = body.get("usage") or {}
    cached = used.get("prompt_tokens_details") or {}
    tokens = counted(
        input=used.get("prompt_tokens") if "completion_tokens" in used else None,
        output=used.get("completion_tokens"),
        thinking=(used.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        cache_read=cached.get("cached_tokens"),
        cache_write=cached.get("cache_write_tokens"),
    )
    choice = (body.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    outcome, why = ending(choice.get("finish_reason"), OUTCOMES, request.max_tokens)
    if error := body.get("error") or choice.get("error"):
        limited = isinstance(error, dict) and error.get("code") == 429
        outcome, why = "rate_limited" if limited else "error", f"an error inside HTTP 200: {error}"
    elif message.get("refusal"):
        outcome, why = "blocked", f"the model refused: {message['refusal']}"
    text = message["content"] if isinstance(message.get("content"), str) else ""
    cost = _reported_cost(used) if link.provider == "openrouter" else None
    return Attempt(outcome, why, text, tokens, cost, body.get("model") or "")


def _reported_cost(used: dict[str, Any]) -> float | None:
    parts: list[Any] = [used.get("cost")]
    if used.get("is_byok"):  # the host bills the user's own key, beside OpenRouter's fee
        parts.append((used.get("cost_details") or {}).get("upstream_inference_cost"))
    known = all(isinstance(part, int | float) and 0 <= part < inf for part in parts)
    return float(sum(parts)) if known else None
