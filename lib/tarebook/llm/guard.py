"""The only caller of a provider: reserve the worst case, send one request, settle the bill."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from threading import Thread
from time import perf_counter, sleep

from pydantic import ValidationError
from sqlite_utils import Database

from tarebook import clock
from tarebook.llm import prices, usage
from tarebook.llm.config import FILE, Config, Link, without_keys
from tarebook.llm.messages import Attempt, Request, Tokens, encodable
from tarebook.llm.usage import dollars
from tarebook.text import needs_extra
from tarebook.workspace.store import transaction

# How long after it starts a request that we lost sight of may still be billed.
BILLING_WINDOW = timedelta(hours=1)
RATE_WINDOW = timedelta(seconds=61)
MAX_WHY_CHARACTERS = 500
NO_ANSWER = ("rate_limited", "error", "timeout", "unreachable")


class Refused(Exception):
    """A request that is not sent, and so has no row."""


@dataclass(frozen=True)
class Guard:
    db: Database
    config: Config
    request: Request

    def attempt(self, link: Link) -> Attempt:
        try:
            if link.missing:
                raise Refused(link.missing)
            send = _sender(link, self.request, self.config.timeout_seconds)
            row = self._reserve(link)
        except (Refused, prices.NoPrice) as why:
            return Attempt("refused", str(why), cost_usd=0.0, link=link.name)
        except ImportError:
            return Attempt("refused", needs_extra("it", "llm"), cost_usd=0.0, link=link.name)
        began = perf_counter()
        answer = _within(self.config.timeout_seconds, send)
        latency = perf_counter() - began
        answer = replace(answer, text=without_keys(encodable(answer.text)))
        try:
            judged = self._judged(answer)
        except Exception:
            # A fault in the caller's own check is theirs to see, once the bill is settled.
            self._settle(row, link, replace(answer, outcome="invalid"), latency)
            raise
        return self._settle(row, link, judged, latency)

    def cheapest(self, at: datetime) -> Link | None:
        """The paid link of any chain that can take this request for the least."""
        quotes = []
        for link in self.config.every_link():
            if not link.free and not link.missing:
                with suppress(prices.NoPrice):
                    quotes.append((prices.worst_usd(link, self.request, at), link))
        return min(quotes, key=lambda quote: quote[0])[1] if quotes else None

    def _reserve(self, link: Link) -> int:
        """Check and write under one lock, so that no two requests are promised the same money."""
        while True:
            with transaction(self.db):
                at = clock.now()
                if not (wait := self._seconds_to_wait(link, at)):
                    return self._insert(link, at)
            sleep(wait)

    def _insert(self, link: Link, at: datetime) -> int:
        worst, reserved, tier = 0.0, 0.0, None
        if not link.free:
            worst = prices.worst_usd(link, self.request, at, at + BILLING_WINDOW)
            # A provider that has billed past the worst case this month may do so again.
            (overrun,) = self.db.execute(
                "SELECT max(cost_usd - worst_usd) FROM usage "
                "WHERE link = ? AND cost_usd > worst_usd AND settled AND started >= ?",
                [link.name, clock.stamp(usage.month_of(at)[0])],
            ).fetchone()
            reserved = worst + (overrun or 0.0)
            tier = self._admit(link, reserved, at)
        request = self.request
        self.db.execute(
            "INSERT OR IGNORE INTO prompts VALUES (?, ?)",
            [request.hash, without_keys(request.text)],
        )
        times = clock.stamp(at), clock.stamp(at + BILLING_WINDOW)
        return self.db.execute(
            "INSERT INTO usage (started, ended, task, link, tier, cost_usd, worst_usd, hash, "
            "outcome) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'pending')",
            [*times, request.task, link.name, tier, reserved, worst, request.hash],
        ).lastrowid or 0  # fmt: skip

    def _admit(self, link: Link, reserved_usd: float, at: datetime) -> str:
        month = usage.budget(self.db, self.config.monthly_cap_usd, at)
        state = (
            f"{dollars(month.spent_usd)} of the {dollars(month.cap_usd or 0)} monthly cap is spent "
            f"or reserved (monthly_cap_usd in {FILE})"
        )
        if month.tier == "paused":
            raise Refused(f"paid calls are paused: {state}")
        if round(reserved_usd, 12) > month.left_usd:
            raise Refused(f"it could cost {dollars(reserved_usd)}, and {state}")
        if month.tier == "haiku_only" and (only := self.cheapest(at)) and only != link:
            raise Refused(
                f"the tier is haiku_only, which pays only for {only.name}: {state}, "
                f"and {dollars(month.projected_usd)} is projected"
            )
        return month.tier

    def _seconds_to_wait(self, link: Link, at: datetime) -> float:
        """Limits belong to an account, so this counts every process and every model."""
        if not link.per_minute:
            return 0.0
        recent = self.db.execute(
            "SELECT started, outcome FROM usage WHERE started > ? AND started <= ? AND link LIKE ? "
            "ORDER BY started DESC LIMIT ?",
            [clock.stamp(at - RATE_WINDOW), clock.stamp(at), f"{link.provider}:%", link.per_minute],
        ).fetchall()
        if len(recent) < link.per_minute:
            return 0.0
        # A link that is down, or out of its daily quota, is not worth a wait.
        if all(outcome in NO_ANSWER for _, outcome in recent):
            raise Refused(f"its last {len(recent)} requests failed and used this minute's limit")
        return (datetime.fromisoformat(recent[-1][0]) + RATE_WINDOW - at).total_seconds()

    def _judged(self, answer: Attempt) -> Attempt:
        if answer.outcome != "ok":
            return answer
        if not answer.text.strip():
            return replace(answer, outcome="empty", why="the reply has no text")
        try:
            self.request.read(answer.text)
        except ValidationError as invalid:
            faults = (" ".join(map(str, (*one["loc"], one["msg"]))) for one in invalid.errors())
            return replace(answer, outcome="invalid", why="; ".join(faults))
        except ValueError as invalid:
            return replace(answer, outcome="invalid", why=str(invalid))
        return answer

    def _settle(self, row: int, link: Link, answer: Attempt, latency: float) -> Attempt:
        why = " ".join(without_keys(encodable(answer.why)).split())[:MAX_WHY_CHARACTERS]
        model = encodable(str(answer.model or link.model))
        with transaction(self.db):
            at, cost = clock.now(), answer.cost_usd
            reservation = self.db.table("usage").get(row)
            if cost is None and (link.free or answer.tokens):
                times = datetime.fromisoformat(reservation["started"]), at
                cost = max(prices.cost_usd(link, answer.tokens or Tokens(), t) for t in times)
            changes = {"outcome": answer.outcome, "why": why, "reply": answer.text, "model": model}
            changes |= {f"{kind}_tokens": count for kind, count in answer.tokens or ()}
            # With no bill, the request may still have been charged: it keeps its reservation.
            bill = {"cost_usd": cost, "settled": 1, "ended": clock.stamp(at)}
            if cost is None:
                cost = reservation["cost_usd"]
                bill = {"ended": clock.stamp(at + BILLING_WINDOW)}
            self.db.table("usage").update(row, {**changes, **bill, "latency_seconds": latency})
        return replace(answer, why=why, cost_usd=cost, model=model, link=link.name)


def _sender(link: Link, request: Request, timeout: float) -> Callable[[], Attempt]:
    """Load an SDK and make its client, which can fail, before any money is reserved."""
    try:
        if link.provider == "anthropic":
            from tarebook.llm.providers import anthropic

            return partial(anthropic.send, anthropic.client(link, timeout), link, request)
        if link.provider == "google":
            from tarebook.llm.providers import google

            return partial(google.send, google.client(link, timeout), link, request)
        from tarebook.llm.providers import openai

        return partial(openai.send, openai.client(link, timeout), link, request)
    except ImportError:
        raise
    except Exception as cause:
        raise Refused(without_keys(f"its client cannot start; check its URL: {cause}")) from None


def _within(seconds: float, send: Callable[[], Attempt]) -> Attempt:
    """An SDK's timeout restarts with each byte, and servers trickle bytes to keep a line open."""
    from tarebook.llm.providers.outcomes import failure

    answer: Future[Attempt] = Future()

    def work() -> None:
        try:
            answer.set_result(send())
        except Exception as error:
            answer.set_result(failure(error))

    Thread(target=work, daemon=True).start()
    try:
        return answer.result(seconds)
    except TimeoutError:
        return Attempt("timeout", f"no reply in {seconds:g} s (timeout_seconds in {FILE})")
