"""Anthropic's Messages API."""

from functools import cache

from anthropic import Anthropic

from tarebook.llm.config import Link
from tarebook.llm.messages import Attempt, Request
from tarebook.llm.providers.outcomes import counted, ending

OUTCOMES = {
    "end_turn": "ok",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "refusal": "blocked",
}


@cache
def client(link: Link, timeout: float) -> Anthropic:
    # A retry inside the SDK would be a second bill on one reservation.
    return Anthropic(api_key=link.key, base_url=link.url, timeout=timeout, max_retries=0)


def send(sdk: Anthropic, link: Link, request: Request) -> Attempt:
    message = sdk.messages.create(
        model=link.model,
        max_tokens=request.max_tokens,
        messages=[{"role": "user", "content": request.text}],
    )
    if error := getattr(message, "error", None):
        return Attempt("error", f"an error inside HTTP 200: {error}")
    tokens = None
    if (used := message.usage) and used.output_tokens is not None:
        read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
        tokens = counted(
            input=(used.input_tokens or 0) + read + written,
            output=used.output_tokens,
            thinking=getattr(used.output_tokens_details, "thinking_tokens", 0),
            cache_read=read,
            cache_write=written,
        )
    text = "".join(block.text for block in message.content or () if block.type == "text")
    outcome, why = ending(message.stop_reason, OUTCOMES, request.max_tokens)
    return Attempt(outcome, why, text, tokens, model=message.model)
