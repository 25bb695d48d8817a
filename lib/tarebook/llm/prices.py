"""What a request cost, and the most that it could."""

import json
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from tarebook.llm.config import FILE, Link
from tarebook.llm.messages import NotSent, Request, Tokens

# What a provider wraps around a prompt. OpenRouter's hosts may add a system prompt of their own.
FRAMING_TOKENS = {"anthropic": 32, "google": 32, "openrouter": 1024, "local": 1024}
# Anthropic's premium for writing its cache, assumed where the user's price names none.
CACHE_WRITE_PREMIUM = 1.25
LIKELY_BYTES_PER_TOKEN = 3


def cost_usd(link: Link, tokens: Tokens, at: datetime) -> float:
    if link.free:
        return 0.0
    # Imported here, as spend and the weekly report work without the llm extra.
    from genai_prices import Usage
    from genai_prices.types import ModelPrice

    usage = Usage(
        input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    if link.price:
        rates = {"cache_write": link.price.input * CACHE_WRITE_PREMIUM}
        rates |= link.price.model_dump(exclude_none=True)
        own = ModelPrice(**{f"{kind}_mtok": Decimal(str(rate)) for kind, rate in rates.items()})
        return float(own.calc_price(usage)["total_price"])
    listed = _listed(link, usage, at)
    # The list also holds models with no rates, which it would price at zero.
    if listed and listed.model_price.input_mtok and listed.model_price.output_mtok:
        return float(listed.total_price)
    why = "it is paid"
    if link.provider == "local":
        why = "it has a paid model's name or its server is not on a private network"
    raise NotSent(
        f'{why}, and its price is unknown. Check its id, or add [prices."{link.name}"] to {FILE}'
    )


def context_window(link: Link) -> int:
    """The most tokens that a model can write if `max_tokens` does not stop it."""
    from genai_prices import Usage

    if (listed := _listed(link, Usage(input_tokens=1), None)) and listed.model.context_window:
        return listed.model.context_window
    raise NotSent(
        "it has billed for more than max_tokens, so the cap cannot hold against it. To ask it "
        f'again, give its most output tokens in {FILE}: [longest_reply] "{link.name}" = NUMBER'
    )


def _listed(link: Link, usage: Any, at: datetime | None) -> Any:
    from genai_prices import calc_price

    with suppress(LookupError):
        return calc_price(usage, link.model, provider_id=link.provider, genai_request_timestamp=at)


def likely_usd(link: Link, request: Request, at: datetime) -> float:
    """With a reply of half the length that is allowed."""
    prompt = len(request.text.encode()) // LIKELY_BYTES_PER_TOKEN
    return cost_usd(link, Tokens(input=prompt, output=request.max_tokens // 2), at)


def most_input_tokens(link: Link, request: Request) -> int:
    """No tokenizer makes more tokens than bytes, though one may expand the text first."""
    sent = request.text + (json.dumps(request.json_schema) if request.schema else "")
    size = max(len(sent.encode()), len(normalize("NFKC", sent).encode()))
    return size + FRAMING_TOKENS[link.provider]


def worst_usd(link: Link, request: Request, *times: datetime, reply: int = 0) -> float:
    """The dearest bill: every token used, at the prompt's price tier, cached or not."""
    most, reply = most_input_tokens(link, request), max(reply, request.max_tokens)
    return max(
        cost_usd(link, Tokens(input=most, output=reply, cache_write=written), at)
        for written in (0, most)
        for at in times
    )


def rates_per_million(link: Link, request: Request, at: datetime) -> dict[str, float]:
    """The input and output rates that `worst_usd` allows for."""
    most = most_input_tokens(link, request)
    prompt = cost_usd(link, Tokens(input=most), at)
    both = cost_usd(link, Tokens(input=most, output=1_000_000), at)
    return {"prompt": round(prompt / most * 1e6, 6), "completion": round(both - prompt, 6)}
