"""Ask each link of a task's chain in turn, unless the reply is already on record."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import ceil, fsum, inf
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic import BaseModel

from tarebook import clock
from tarebook.errors import TarebookError
from tarebook.llm import prices, usage
from tarebook.llm.config import FILE, Config, Link, load_config
from tarebook.llm.guard import Guard
from tarebook.llm.messages import DEFAULT_MAX_TOKENS, Attempt, NoReply, NotSent, Reply, Request
from tarebook.workspace.folders import Workspace, require_workspace


class Estimate(NamedTuple):
    """What a batch of prompts would cost, and how long it would take."""

    calls: int
    recorded: int
    link: str | None  # the pinned one, or the first that can be asked; None if it has no price
    likely_usd: float  # if that link answers every call
    worst_usd: float  # if every paid link bills every call in full
    left_usd: float
    days: int  # that the link's daily quota needs for the calls, counting today


class Client:
    """One run's calls, which may spend `max_usd` within the monthly cap. Safe from threads."""

    def __init__(self, workspace: Workspace, max_usd: float = inf) -> None:
        self.workspace, self.max_usd, self.run = workspace, max_usd, uuid4().hex

    @cached_property
    def config(self) -> Config:
        return load_config(self.workspace)

    def ask(self, request: Request, link: str | None = None, *, offline: bool = False) -> Reply:
        chain = self._chain(request.task, link, request.effort)
        names = [one.name for one in chain]
        last_resort = next((one for one in reversed(chain) if not one.missing), None)
        attempts: list[Attempt] = []
        with usage.open_usage(self.workspace, create=bool(last_resort) and not offline) as db:
            if reply := usage.recorded(db, self.config, request, names, bool(link)):
                return reply
            if offline:
                why = "no reply to this prompt is on record, and the run is offline"
                raise NoReply(request.task, [Attempt("not_recorded", why, link=x) for x in names])
            guard = Guard(db, self.config, request, self.run, self.max_usd)
            for one in chain if link else guard.with_cheapest(chain):
                attempts += guard.attempts(one, last_resort=one == last_resort)
                # Read back, so that two callers who raced get the reply that every rerun will get.
                reply = usage.recorded(db, self.config, request, [*names, one.name], bool(link))
                if reply and attempts[-1].outcome == "ok":
                    reply.recorded, reply.failures = False, attempts[:-1]
                    reply.cost_usd = sum(attempt.cost_usd or 0.0 for attempt in attempts)
                    return reply
        raise NoReply(request.task, attempts)

    def estimate(
        self, requests: Sequence[Request], task: str, link: str | None, scale: float = 1
    ) -> Estimate:
        """`requests` may be a sample of a job that is `scale` times as large."""
        chain, at = self._chain(task, link), clock.now()
        names, likely, worst, days = [one.name for one in chain], {}, 0.0, 1
        with usage.open_usage(self.workspace) as db:
            new = [x for x in requests if not usage.recorded(db, self.config, x, names, bool(link))]
            for one in chain:
                # A pinned link is priced before its key or cap is set, as that is when people ask.
                if link or not one.missing:
                    with suppress(NotSent, ImportError):
                        worst += scale * fsum(prices.worst_usd(one, each, at) for each in new)
                        likely[one] = scale * fsum(prices.likely_usd(one, each, at) for each in new)
            first, cost = next(iter(likely.items()), (None, 0.0))
            if first and first.per_day:
                later = len(new) * scale - usage.requests_left_today(db, first, at)
                days += max(ceil(later / first.per_day), 0)
            left = usage.budget(db, self.config.monthly_cap_usd, at).left_usd
        counts = round(len(requests) * scale), round((len(requests) - len(new)) * scale)
        return Estimate(*counts, first.name if first else None, cost, worst, left, days)

    def check(self, request: Request) -> Iterator[Attempt]:
        """Send `request` once to every link of every chain, whatever is on record."""
        with usage.open_usage(self.workspace, create=True) as db:
            yield from map(Guard(db, self.config, request).attempt, self.config.every_link())

    def _chain(self, task: str, pinned: str | None, effort: str | None = None) -> list[Link]:
        if chain := self.config.chain(task, pinned, effort):
            return chain
        raise TarebookError(
            f"{FILE} has no chain for the task {task!r}. "
            'Under [chains], add default = ["PROVIDER:MODEL"].'
        )


def ask(
    prompt: str,
    task: str = "default",
    max_tokens: int = DEFAULT_MAX_TOKENS,
    *,
    schema: type[BaseModel] | None = None,
    check: Callable[[Any], object] | None = None,
    link: str | None = None,
    offline: bool = False,
) -> Reply:
    """The first usable reply of the task's chain, or a NoReply that says why each link failed.

    `max_tokens` includes thinking. A reply is unusable if it does not fit `schema`, or if `check`,
    given the parsed reply or else the text, raises ValueError or returns False. `link` pins the
    call to one model. `offline` uses recorded replies only.

        llm.ask("Explain a closed-end fund's discount in one sentence.")
    """
    request = Request(prompt, task, max_tokens, schema, check)
    return Client(require_workspace()).ask(request, link, offline=offline)


def estimate(
    prompts: str | Iterable[str],
    task: str = "default",
    max_tokens: int = DEFAULT_MAX_TOKENS,
    *,
    schema: type[BaseModel] | None = None,
    link: str | None = None,
) -> Estimate:
    """Price `ask` for each prompt and send nothing, as in `llm.estimate(prompts).likely_usd`."""
    prompts = [prompts] if isinstance(prompts, str) else prompts
    requests = [Request(prompt, task, max_tokens, schema) for prompt in prompts]
    return Client(require_workspace()).estimate(requests, task, link)


def links(task: str = "default") -> list[Link]:
    """A task's chain, in order. `llm.links()[0].missing` says why the first cannot be asked."""
    return load_config(require_workspace()).chain(task)
