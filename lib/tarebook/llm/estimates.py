"""What a batch of prompts would cost, before any is sent."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from tarebook import clock
from tarebook.llm import prices, usage
from tarebook.llm.chain import require_chain
from tarebook.llm.config import load_config
from tarebook.llm.messages import DEFAULT_MAX_TOKENS, Request, Tokens
from tarebook.workspace.folders import require_workspace

LIKELY_BYTES_PER_TOKEN = 3
LIKELY_SHARE_OF_MAX_TOKENS = 0.5


@dataclass(frozen=True)
class Estimate:
    calls: int
    recorded: int
    link: str | None  # the pinned one, or the first that can be asked; None if it has no price
    likely_usd: float  # if that link answers every call
    worst_usd: float  # if every paid link bills every call in full
    left_usd: float


def estimate(
    prompts: Iterable[str],
    task: str = "default",
    max_tokens: int = DEFAULT_MAX_TOKENS,
    *,
    schema: type[BaseModel] | None = None,
    link: str | None = None,
) -> Estimate:
    """Price `ask` for each prompt. Sends nothing."""
    workspace, at = require_workspace(), clock.now()
    config = load_config(workspace)
    chain = require_chain(config, task, link)
    names = [one.name for one in chain]
    requests = [Request(prompt, task, max_tokens, schema) for prompt in prompts]
    with usage.open_usage(workspace) as db:
        new = [one for one in requests if not any(usage.recorded(db, one, names, bool(link)))]
        left = usage.budget(db, config.monthly_cap_usd, at).left_usd
    likely, worst = {}, 0.0
    for one in chain:
        # A pinned link is priced before its key or cap is set, as that is when people ask.
        if link or not one.missing:
            with suppress(prices.NoPrice, ImportError):
                worst += sum(prices.worst_usd(one, request, at) for request in new)
                likely[one.name] = sum(prices.cost_usd(one, _likely(r), at) for r in new)
    first, cost = next(iter(likely.items()), (None, 0.0))
    return Estimate(len(requests), len(requests) - len(new), first, cost, worst, left)


def _likely(request: Request) -> Tokens:
    return Tokens(
        input=len(request.text.encode()) // LIKELY_BYTES_PER_TOKEN,
        output=int(request.max_tokens * LIKELY_SHARE_OF_MAX_TOKENS),
    )
