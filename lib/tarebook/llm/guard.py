"""The only caller of a provider: reserve the worst case, send one request, settle the bill."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import inf
from time import perf_counter, sleep

from sqlite_utils import Database

from tarebook import clock
from tarebook.llm import prices, usage
from tarebook.llm.config import FILE, HOSTED_ONLY, Config, Link, without_keys
from tarebook.llm.messages import NO_ANSWER, Attempt, NotSent, Request, Tokens, encodable
from tarebook.llm.usage import dollars
from tarebook.text import needs_extra
from tarebook.workspace.store import transaction

# How long after it starts a request that we lost sight of may still be billed.
BILLING_WINDOW = timedelta(hours=1)
RATE_WINDOW = timedelta(seconds=61)
# The pause before each retry, where a busy provider names no time of its own.
RETRY_SECONDS = (2, 4, 8, 16)
# A link that asks for a longer wait than this is out of quota, and is refused until then.
LONGEST_WAIT = timedelta(minutes=2)
MAX_WHY_CHARACTERS = 500


@dataclass(frozen=True)
class Guard:
    """Sends `request` within the monthly cap, the providers' quotas and its run's `max_usd`."""

    db: Database
    config: Config
    request: Request
    run: str = ""
    max_usd: float = inf

    def attempts(self, link: Link, *, last_resort: bool) -> Iterator[Attempt]:
        """A busy link is asked again if it says when, or if no other link is left to ask."""
        for seconds in RETRY_SECONDS:
            yield (attempt := self.attempt(link))
            if not (attempt.busy and (attempt.retry_at or last_resort)):
                return
            if not attempt.retry_at:
                sleep(seconds)
        yield self.attempt(link)

    def attempt(self, link: Link) -> Attempt:
        try:
            send = self._sender(link)
            row = self._reserve(link)
        except NotSent as refusal:
            why, retry_at = without_keys(str(refusal)), refusal.retry_at
            return Attempt("refused", why, cost_usd=0.0, link=link.name, retry_at=retry_at)
        except ImportError:
            return Attempt("refused", needs_extra("it", "llm"), cost_usd=0.0, link=link.name)
        began = perf_counter()
        answer = send()
        latency = perf_counter() - began
        answer = replace(answer, text=without_keys(encodable(answer.text)))
        try:
            judged = self.request.judge(answer)
        except Exception:
            # A fault in the caller's own check is theirs to see, once the bill is settled.
            self._settle(row, link, replace(answer, outcome="invalid"), latency)
            raise
        return self._settle(row, link, judged, latency)

    def with_cheapest(self, chain: list[Link]) -> Iterator[Link]:
        """The chain, and then, when money is short, the cheapest paid link in place of its own."""
        yield from chain
        at = clock.now()
        if (
            any(not link.free and not link.missing for link in chain)
            and usage.budget(self.db, self.config.monthly_cap_usd, at).tier == usage.CHEAPEST_ONLY
            and (cheapest := self._cheapest(at))
            and cheapest not in chain
        ):
            yield cheapest

    def _cheapest(self, at: datetime) -> Link | None:
        quotes = {}
        for link in self.config.every_link():
            if not link.free and not link.missing:
                with suppress(NotSent):
                    quotes[link] = prices.worst_usd(link, self.request, at)
        return min(quotes, key=quotes.__getitem__, default=None)

    def _sender(self, link: Link) -> Callable[[], Attempt]:
        """Load an SDK and make its client, which can fail, before any money is reserved."""
        if link.missing:
            raise NotSent(link.missing)
        from tarebook.llm import providers

        try:
            return providers.sender(link, self.request, self.config.timeout_seconds)
        except ImportError:
            raise
        except Exception as cause:
            raise NotSent(f"its client cannot start; check its URL: {cause}") from None

    def _reserve(self, link: Link) -> int:
        """Check and write under one lock, so that no two requests are promised the same money."""
        while True:
            with transaction(self.db):
                at = clock.now()
                worst = self._worst_usd(link, at)
                wait = self._wait_for_quota(link, at) or (worst and self._wait_for_run(worst, at))
                if not wait:
                    return self._insert(link, worst, at)
            sleep(wait)

    def _worst_usd(self, link: Link, at: datetime) -> float:
        """A link that has once passed `max_tokens` is taken to do so always."""
        if link.free:
            if link.provider == "local":
                self._require_no_paid_proxy(link)
            return 0.0
        # A bill for a request that was taken to be free says nothing about max_tokens.
        (overrun,) = self.db.execute(
            f"SELECT max(cost_usd) FROM usage WHERE link = ? AND {usage.OVERRAN} "
            "AND (worst_usd > 0 OR output_tokens > reply_limit)",
            [link.name],
        ).fetchone()
        reply = link.longest_reply or (0 if overrun is None else prices.context_window(link))
        worst = prices.worst_usd(link, self.request, at, at + BILLING_WINDOW, reply=reply)
        return max(worst, overrun or 0.0)

    def _require_no_paid_proxy(self, link: Link) -> None:
        """A proxy may give a paid model any name, but its replies tell the real one, or a cost."""
        model, billed = self.db.execute(
            "SELECT model, cost_usd > worst_usd FROM usage "
            "WHERE link = ? AND (reply != '' OR input_tokens) ORDER BY id DESC LIMIT 1",
            [link.name],
        ).fetchone() or ("", False)
        if billed or HOSTED_ONLY.search(model):
            raise NotSent(
                f"its last reply came from a paid service, as {model}. "
                f'Add [prices."{link.name}"] to {FILE}, so that the cap holds'
            )

    def _wait_for_quota(self, link: Link, at: datetime) -> float:
        """Seconds until the link may be asked. Every process of the workspace is counted."""
        opens = usage.asked_to_wait_until(self.db, link, at)
        why = "the provider says that its quota is used up"
        if link.per_day and opens <= at and not usage.requests_left_today(self.db, link, at):
            opens = link.quota_day(at)[1]
            why = f"its {link.per_day:,} requests a day ([requests_per_day] in {FILE}) are used up"
        if opens > at + LONGEST_WAIT:
            raise NotSent(f"{why} until {opens:%Y-%m-%d %H:%M} UTC", opens)
        recent = self.db.execute(
            "SELECT started, outcome FROM usage WHERE started > ? AND started <= ? AND link LIKE ? "
            "ORDER BY started DESC LIMIT ?",
            [*map(clock.stamp, (at - RATE_WINDOW, at)), f"{link.provider}:%", link.per_minute or 0],
        ).fetchall()
        if len(recent) == link.per_minute:
            if all(outcome in NO_ANSWER for _, outcome in recent) and opens <= at:
                raise NotSent(
                    f"its last {len(recent)} requests failed and used this minute's limit"
                )
            opens = max(opens, datetime.fromisoformat(recent[-1][0]) + RATE_WINDOW)
        return (opens - at).total_seconds()

    def _wait_for_run(self, worst_usd: float, at: datetime) -> float:
        """A paid request that does not fit waits for the run's open ones, whose bills may make
        room. A run's first goes alone, since its bill shows whether max_tokens is honoured.
        """
        oldest_open = clock.stamp(at - timedelta(seconds=self.config.timeout_seconds))
        spent, billed, still_open = self.db.execute(
            "SELECT total(cost_usd), total(settled), total(outcome = 'pending' AND started > ?) "
            "FROM usage WHERE run = ? AND cost_usd > 0",
            [oldest_open, self.run],
        ).fetchone()
        fits = spent + worst_usd <= self.max_usd
        if not (fits or still_open):
            raise NotSent(f"it could take this run past --max-cost {self.max_usd:g}")
        return 0.05 if still_open and not (fits and billed) else 0.0

    def _insert(self, link: Link, worst_usd: float, at: datetime) -> int:
        tier, request = None if link.free else self._admit(link, worst_usd, at), self.request
        prompt = [key := usage.reply_key(request, link), without_keys(request.text)]
        self.db.execute("INSERT OR IGNORE INTO prompts VALUES (?, ?)", prompt)
        times = clock.stamp(at), clock.stamp(at + BILLING_WINDOW)
        asked = request.task, key, request.max_tokens, link.name, self.run, tier
        inserted = self.db.execute(
            "INSERT INTO usage (started, ended, task, hash, reply_limit, link, run, tier, "
            "cost_usd, worst_usd, outcome) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending')",
            [*times, *asked, worst_usd, worst_usd],
        )
        return inserted.lastrowid or 0

    def _admit(self, link: Link, worst_usd: float, at: datetime) -> str:
        """The month's tier, if the monthly cap allows this paid request."""
        month = usage.budget(self.db, self.config.monthly_cap_usd, at)
        state = (
            f"{dollars(month.spent_usd)} of the {dollars(month.cap_usd or 0)} monthly cap is spent "
            f"or reserved (monthly_cap_usd in {FILE})"
        )
        if month.tier == usage.PAUSED:
            raise NotSent(f"paid calls are paused: {state}")
        if round(worst_usd, 12) > month.left_usd:
            raise NotSent(f"it could cost {dollars(worst_usd)}, and {state}")
        if month.tier == usage.CHEAPEST_ONLY and (only := self._cheapest(at)) and only != link:
            raise NotSent(
                f"the tier is {month.tier}, which pays only for {only.name}: {state}, "
                f"and {dollars(month.projected_usd)} is projected"
            )
        return month.tier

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
            if answer.retry_at:
                changes["retry_at"] = clock.stamp(answer.retry_at)
            # With no bill, the request may still have been charged: it keeps its reservation.
            bill = {"cost_usd": cost, "settled": 1, "ended": clock.stamp(at)}
            if cost is None:
                cost = reservation["cost_usd"]
                bill = {"ended": clock.stamp(at + BILLING_WINDOW)}
            self.db.table("usage").update(row, {**changes, **bill, "latency_seconds": latency})
        return replace(answer, why=why, cost_usd=cost, model=model, link=link.name)
