"""Ask each link of a task's chain in turn, unless the reply is already on record."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from tarebook import clock
from tarebook.errors import TarebookError
from tarebook.llm import usage
from tarebook.llm.config import FILE, Config, Link, load_config
from tarebook.llm.guard import Guard
from tarebook.llm.messages import DEFAULT_MAX_TOKENS, Attempt, NoReply, Reply, Request, spent_usd
from tarebook.workspace.folders import Workspace, require_workspace

CHECK = Request("Reply with the one word: ready", "check", max_tokens=256)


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
    """
    request = Request(prompt, task, max_tokens, schema, check)
    workspace = require_workspace()
    config = load_config(workspace)
    chain = require_chain(config, task, link)
    names = [one.name for one in chain]
    attempts: list[Attempt] = []
    with usage.open_usage(workspace) as db:
        guard = Guard(db, config, request)
        if (reply := _on_record(guard, names, bool(link), attempts)) is not None:
            return reply
        if offline:
            why = "no reply to this prompt is on record, and the run is offline"
            raise NoReply(task, [Attempt("not_recorded", why, link=name) for name in names])
        for one in chain if link else _with_stand_in(guard, chain):
            attempts.append(guard.attempt(one))
            # Read back, so that two callers who raced get the reply that every rerun will get.
            if attempts[-1].outcome == "ok" and (
                reply := _on_record(guard, [*names, one.name], bool(link), attempts)
            ):
                return reply
    raise NoReply(task, attempts)


def require_chain(config: Config, task: str, pinned: str | None) -> list[Link]:
    if chain := config.chain(task, pinned):
        return chain
    raise TarebookError(
        f"{FILE} has no chain for the task {task!r}. "
        'Under [chains], add default = ["PROVIDER:MODEL"].'
    )


def check_links(workspace: Workspace) -> Iterator[Attempt]:
    """One new, metered request to every link, to test its key and model id."""
    config = load_config(workspace)
    with usage.open_usage(workspace) as db:
        yield from map(Guard(db, config, CHECK).attempt, config.every_link())


def _with_stand_in(guard: Guard, chain: list[Link]) -> Iterator[Link]:
    """When money is short, the cheapest paid model stands in for a chain's dearer ones."""
    yield from chain
    at = clock.now()
    if (
        any(not link.free and not link.missing for link in chain)
        and usage.budget(guard.db, guard.config.monthly_cap_usd, at).tier == "haiku_only"
        and (cheapest := guard.cheapest(at))
        and cheapest not in chain
    ):
        yield cheapest


def _on_record(guard: Guard, links: list[str], pinned: bool, made: list[Attempt]) -> Reply | None:
    for found in usage.recorded(guard.db, guard.request, links, pinned):
        with suppress(ValueError):
            reply = Reply(found.text)
            reply.parsed = guard.request.read(found.text)
            reply.link, reply.model, reply.tokens = found.link, found.model, found.tokens
            reply.recorded, reply.failures = not made, made[:-1]
            reply.cost_usd, reply.first_cost_usd = spent_usd(made), spent_usd([found])
            return reply
    return None
