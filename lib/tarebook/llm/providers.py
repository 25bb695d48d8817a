"""One request through each provider's own SDK. Only the guard may import this module.

The SDKs' retries are off, since a retry inside one would be a second bill on one reservation.
"""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cache
from math import inf
from threading import Thread
from typing import Any

import httpx2
from pydantic import ValidationError

from tarebook import clock
from tarebook.llm import prices
from tarebook.llm.config import FILE, Link
from tarebook.llm.messages import Attempt, Request, Tokens

BUSY_STATUSES = {429, 503, 529}
# Turned away before the model ran. After any other status, it may have run and be billed.
UNBILLED_STATUSES = {400, 401, 402, 403, 404, 405, 413, 422, *BUSY_STATUSES}
# The three providers' words for how a reply ended, in lower case.
ENDINGS = {
    **dict.fromkeys(("end_turn", "stop"), "ok"),
    **dict.fromkeys(("max_tokens", "length", "model_context_window_exceeded"), "cut_off"),
    **dict.fromkeys(("refusal", "content_filter", "safety", "recitation"), "blocked"),
    **dict.fromkeys(("blocklist", "prohibited_content", "spii"), "blocked"),
}
# Gemini 2.5 takes a number of thinking tokens, which is this share of max_tokens.
THINKING_SHARES = {"minimal": 0, "low": 0.25, "medium": 0.5, "high": 0.75}
LEAST_THINKING_TOKENS = 128


def sender(link: Link, request: Request, timeout: float) -> Callable[[], Attempt]:
    """A function that sends the request, and gives up after `timeout` seconds in all."""
    sdk, answer = _sdk(link.provider, link.url, link.key, timeout), Future[Attempt]()
    ask = {"anthropic": _anthropic, "google": _google}.get(link.provider, _openai)

    def work() -> None:
        try:
            answer.set_result(ask(sdk, link, request))
        except Exception as error:
            answer.set_result(_failure(link, error))

    def send() -> Attempt:
        # An SDK's timeout restarts with each byte, and servers trickle bytes to keep a line open.
        Thread(target=work, daemon=True).start()
        try:
            return answer.result(timeout)
        except TimeoutError:
            return _failure(link, httpx2.ReadTimeout(""))

    return send


@cache
def _sdk(provider: str, url: str | None, key: str, timeout: float) -> Any:
    if provider == "google":
        from google.genai import Client, types

        once = types.HttpRetryOptions(attempts=1)
        http = types.HttpOptions(base_url=url, timeout=round(timeout * 1e3), retry_options=once)
        # The environment can switch the SDK to Vertex AI, which has no free tier.
        return Client(vertexai=False, api_key=key, http_options=http)
    if provider == "anthropic":
        from anthropic import Anthropic

        return Anthropic(api_key=key, base_url=url, timeout=timeout, max_retries=0)
    from openai import OpenAI

    return OpenAI(api_key=key, base_url=url, timeout=timeout, max_retries=0)


def _anthropic(sdk: Any, link: Link, request: Request) -> Attempt:
    message = sdk.messages.create(
        model=link.model,
        max_tokens=request.max_tokens,
        messages=[{"role": "user", "content": request.text}],
        extra_body={"output_config": {"effort": link.effort}} if link.effort else None,
    )
    if error := getattr(message, "error", None):
        return Attempt("error", f"an error inside HTTP 200: {error}")
    tokens = None
    if (used := message.usage) and used.output_tokens is not None:
        read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
        tokens = _tokens(
            input=(used.input_tokens or 0) + read + written,
            output=used.output_tokens,
            thinking=getattr(used.output_tokens_details, "thinking_tokens", 0),
            cache_read=read,
            cache_write=written,
        )
    text = "".join(block.text for block in message.content or () if block.type == "text")
    outcome, why = _ending(message.stop_reason, request, tokens)
    return Attempt(outcome, why, text, tokens, None, message.model)


def _google(sdk: Any, link: Link, request: Request) -> Attempt:
    thinking: dict[str, Any] = {"thinking_level": link.effort}
    if link.effort and link.model.startswith("gemini-2.5"):
        budget = int(request.max_tokens * THINKING_SHARES[link.effort])
        thinking = {"thinking_budget": max(budget, LEAST_THINKING_TOKENS)}
    config = {
        "max_output_tokens": request.max_tokens,
        "thinking_config": thinking if link.effort else None,
        "response_modalities": ["TEXT"],  # other output has other prices
        "response_mime_type": "application/json" if request.schema else None,
        "response_json_schema": request.json_schema,
        "automatic_function_calling": {"disable": True},
    }
    response = sdk.models.generate_content(model=link.model, contents=request.text, config=config)
    tokens = (used := response.usage_metadata) and _tokens(
        input=used.prompt_token_count,
        output=(used.candidates_token_count or 0) + (used.thoughts_token_count or 0),
        thinking=used.thoughts_token_count,
        cache_read=used.cached_content_token_count,
    )
    reason = response.candidates[0].finish_reason if response.candidates else None
    outcome, why = _ending(reason and reason.name, request, tokens)
    if response.prompt_feedback and (blocked := response.prompt_feedback.block_reason):
        outcome, why = "blocked", f"the provider refused the prompt ({blocked.name})"
    text = "".join(part.text or "" for part in response.parts or () if not part.thought)
    return Attempt(outcome, why, text, tokens, None, response.model_version or "")


def _openai(sdk: Any, link: Link, request: Request) -> Attempt:
    """OpenRouter, and any other server that speaks OpenAI's chat protocol."""
    extra: dict[str, Any] = {}
    is_openrouter = link.provider == "openrouter"
    if request.schema:
        form = {"name": "reply", "schema": request.json_schema}
        extra["response_format"] = {"type": "json_schema", "json_schema": form}
    if link.effort and is_openrouter:
        extra["reasoning"] = {"effort": link.effort}
    elif link.effort:
        extra["reasoning_effort"] = link.effort
    if is_openrouter and not link.free:
        # One model has many hosts at many prices. Allow only those that the reservation covers.
        extra["provider"] = {"max_price": prices.rates_per_million(link, request, clock.now())}
    response = sdk.chat.completions.with_raw_response.create(
        model=link.model,
        max_tokens=request.max_tokens,
        messages=[{"role": "user", "content": request.text}],
        extra_body=extra,
    )
    body: dict[str, Any] = response.parse().to_dict(warnings=False)
    used, choice = body.get("usage") or {}, (body.get("choices") or [{}])[0]
    cached, message = used.get("prompt_tokens_details") or {}, choice.get("message") or {}
    tokens = _tokens(
        input=used.get("prompt_tokens") if "completion_tokens" in used else None,
        output=used.get("completion_tokens"),
        thinking=(used.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        cache_read=cached.get("cached_tokens"),
        cache_write=cached.get("cache_write_tokens"),
    )
    outcome, why = _ending(choice.get("finish_reason"), request, tokens)
    if error := body.get("error") or choice.get("error"):
        outcome, why = "error", f"an error inside HTTP 200: {error}"
        if not tokens and isinstance(error, dict) and error.get("code") in BUSY_STATUSES:
            return _turned_away(link, error["code"], why, {})
    elif message.get("refusal"):
        outcome, why = "blocked", f"the model refused: {message['refusal']}"
    text = message["content"] if isinstance(message.get("content"), str) else ""
    if link.free:  # If it is not, then LiteLLM, the commonest proxy, says so in a header.
        with suppress(KeyError, ValueError):
            used.setdefault("cost", float(response.headers["x-litellm-response-cost"]))
    cost = _reported_cost(used) if is_openrouter or link.free else None
    return Attempt(outcome, why, text, tokens, cost, body.get("model") or "")


def _reported_cost(used: dict[str, Any]) -> float | None:
    parts: list[Any] = [used.get("cost")]
    if used.get("is_byok"):  # the host bills the user's own key, beside OpenRouter's fee
        parts.append((used.get("cost_details") or {}).get("upstream_inference_cost"))
    known = all(isinstance(part, int | float) and 0 <= part < inf for part in parts)
    return float(sum(parts)) if known else None


def _tokens(**counts: int | None) -> Tokens | None:
    """Reported usage, unless it cannot be true: every request has some input."""
    with suppress(ValidationError):
        tokens = Tokens(**{kind: count or 0 for kind, count in counts.items()})
        return tokens if tokens.input else None
    return None


def _ending(reason: str | None, request: Request, tokens: Tokens | None) -> tuple[str, str]:
    """The outcome of a reply, and why, from the provider's word for how it ended."""
    outcome = ENDINGS.get(str(reason).lower(), "error")
    why = {
        "ok": "",
        "cut_off": f"the reply stopped short ({reason}); max_tokens is {request.max_tokens:,}",
        "blocked": f"the provider withheld the reply ({reason})",
        "error": f"the reply did not finish ({reason})",
    }[outcome]
    if outcome == "cut_off" and tokens and tokens.thinking:
        why += f", and thinking took {tokens.thinking:,}. Raise it, or lower [effort] in {FILE}"
    return outcome, why


def _failure(link: Link, error: Exception) -> Attempt:
    # Google's SDK raises the transport's own error, and the others wrap it.
    cause = error if isinstance(error, httpx2.TransportError) else error.__cause__
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.UnsupportedProtocol):
        return Attempt("unreachable", f"cannot connect: {cause}", cost_usd=0.0)
    if isinstance(cause, httpx2.TimeoutException):
        return Attempt("timeout", f"no reply in time (timeout_seconds in {FILE})")
    if (response := getattr(error, "response", None)) is None:
        return Attempt("error", f"no readable reply: {type(error).__name__}: {error}")
    return _turned_away(link, response.status_code, str(error), response.headers)


def _turned_away(link: Link, status: int, body: str, headers: Mapping[str, str]) -> Attempt:
    busy, cost = status in BUSY_STATUSES, 0.0 if status in UNBILLED_STATUSES else None
    retry_at = _retry_at(link, body, headers) if busy else None
    outcome = "rate_limited" if status == 429 else "error"
    return Attempt(outcome, body, cost_usd=cost, busy=busy, retry_at=retry_at)


def _retry_at(link: Link, body: str, headers: Mapping[str, str]) -> datetime | None:
    """The latest time that the provider names, in a header or its error, and a day at most."""
    now, text, times = clock.now(), f"{body} {dict(headers)}", []
    if reset := re.search(r"x-ratelimit-reset\W+(\d{13})\b", text, re.IGNORECASE):
        times.append(datetime.fromtimestamp(int(reset[1]) / 1000, UTC))
    elif re.search("per-?day", body, re.IGNORECASE):  # in the name of the quota that ran out
        times.append(link.quota_day(now)[1])
    if delay := re.search(r"retry(?:-after|Delay)\W+(\d{1,9}(\.\d+)?)", text, re.IGNORECASE):
        times.append(now + timedelta(seconds=float(delay[1])))
    with suppress(ValueError):
        times.append(parsedate_to_datetime(headers.get("retry-after", "")).astimezone(UTC))
    return min(max(times), now + timedelta(days=1)) if times else None
