"""One paper day: read the broker, reconcile, decide, sell, buy, book, and reconcile again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from tarebook import clock
from tarebook.calendar import get_calendar
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freeze import require_frozen
from tarebook.paper import follow
from tarebook.paper.broker import ID_PREFIX, Account, Broker, BrokerError
from tarebook.paper.failures import reporting_failure
from tarebook.paper.journal import Journal, journal_path, migrations
from tarebook.paper.order_states import IllegalTransition, Ticket
from tarebook.paper.reconcile import Check, reconcile, reconcile_day
from tarebook.paper.tickets import Day
from tarebook.shadow import hours, store
from tarebook.shadow.cycle import advance
from tarebook.shadow.failures import recording_failure
from tarebook.shadow.live import StaleData, open_live, with_outages
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.workspace import modes
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import open_store

# A DAY order that arrives after the close would trade at the next open.
LAST_ORDER_BEFORE_CLOSE = timedelta(minutes=1)
# Balances can trail the fills that changed them.
SETTLING_SECONDS = (1, 4, 10)


@dataclass
class Outcome:
    """`day` is the last day that this run booked, if any."""

    day: str | None = None
    notes: list[str] = field(default_factory=list)
    tickets: list[Ticket] = field(default_factory=list)


def run_paper(workspace: Workspace, broker: Broker) -> Outcome:
    """Finish any day that was cut short, then trade today if it is due and the mode is ACTIVE."""
    outcome = Outcome()
    if name := modes.last_promoted(workspace):
        book = store.book_path(workspace, name, store.PAPER)
        with (
            _alone(workspace),
            reporting_failure(workspace),
            open_store(journal_path(book), migrations) as db,
        ):
            _Run(workspace, broker, book, Journal(db), outcome).run()
    _raise_if_halted(workspace, outcome)
    return outcome


def prepare(runner: Runner, source: Source, today: str, account: Account) -> Day:
    """What today brings to the book. A new book takes its seed from the account's cash."""
    if runner.state() is None:
        if account.cash <= 0:
            raise TarebookError(f"Account {account.number} has no cash, and margin is never used.")
        runner.seed = min(runner.seed, account.cash)
    before, inputs = runner.preview(source, today)
    inputs.account = account.number
    if before is None and inputs.seed < (wanted := runner.plan.settings.seed):
        inputs.notes.append(
            f"The seed is ${inputs.seed:,.2f}, all of the account's cash, and not ${wanted:,.2f}."
        )
    # A trip halts before its day is booked, so to be here the user has rearmed.
    inputs.rearm = bool(before and before.breaker.tripped)
    close = source.history.calendar.close_time(today)
    return Day(before=before, inputs=inputs, closes_at=close, snapshot=source.data)


@dataclass
class _Run:
    workspace: Workspace
    broker: Broker
    path: Path
    journal: Journal
    outcome: Outcome

    def run(self) -> None:
        if day := self.journal.unfinished():
            self._resume(day)
        mode = modes.current_mode(self.workspace)
        if mode.mode != modes.ACTIVE:
            return
        runner, now = self._runner(), clock.now()
        calendar = get_calendar(runner.plan.file.spec.calendar)
        today, state = hours.open_day(calendar, now), runner.state()
        if today is None:
            due = hours.next_due(calendar, now)
            self._say(f"The next run is due on {due:%A %Y-%m-%d at %H:%M %Z}.")
        elif state and state.day >= today:
            self._say(f"{today} is booked, and a day trades once.")
        else:
            with recording_failure(runner, today), self._halting():
                self._trade(runner, today)

    def _trade(self, runner: Runner, today: str) -> None:
        if not self.broker.is_open():
            raise TarebookError("The broker says that the market is closed. No order was sent.")
        known = {ticket.client_id for ticket in self.journal.tickets(today)}
        strays = {order.client_id for order in self.broker.orders(_midnight(today))} - known
        if strays := {name for name in strays if name.startswith(ID_PREFIX)}:
            self._halt(
                f"The broker has orders that this workspace has no record of: "
                f"{', '.join(sorted(strays))}. Another may be trading the same account"
            )
        source = open_live(runner.plan, today)
        account = self.broker.account(source.symbols)
        if account.blocked:
            raise TarebookError(f"The broker has blocked {account.number}. No order was sent.")
        day = prepare(runner, source, today, account)
        last = self.journal.last_check() if day.before else None
        self._require_account(account, last.account if last else account.number)
        day, check = reconcile_day(day, account, last)
        self._require_match(today, "before", check, last)
        self.journal.begin(day, check)
        self._book(runner, source, day, self._execute(day))

    def _resume(self, day: Day) -> None:
        """The orders come first, since following them needs neither the rules nor any prices."""
        date, account = day.inputs.day, self.broker.account(day.inputs.symbols)
        self._require_account(account, day.inputs.account)
        recorded = advance(day.before, day.filled(self.journal.tickets(date))).state
        found = reconcile(recorded, account, self.journal.last_check(), traded=day.symbols)
        self._say(f"The run of {date} was cut short, so its orders were looked up and finished.")
        self._say(*(f"On restart: {line}" for line in found.mismatches))
        with self._halting():
            tickets = self._execute(day)
            runner = self._runner()
            with recording_failure(runner, date):
                history = load_market(runner.plan, day.snapshot, offline=True)
                source = Source(runner.plan, with_outages(history, day.inputs.delisted))
                self._book(runner, source, day, tickets)

    def _execute(self, day: Day) -> list[Ticket]:
        """Safe to repeat: an order that is in the journal is followed, and never made anew."""
        date, broker, journal = day.inputs.day, self.broker, self.journal
        follower = follow.Follower(broker, journal, _midnight(date), partial(self._stop, day))
        tickets = follower.work(journal.tickets(date))
        for selling in (True, False):
            made = {ticket.symbol for ticket in tickets}
            if any((x.quantity < 0) == selling and x.symbol not in made for x in day.orders):
                account = broker.account(day.inputs.symbols)
                new = day.sells(broker, account) if selling else day.buys(broker, account, tickets)
                journal.intend(date, new)
                print(f"Following {len(new)} {'sells' if selling else 'buys'}.", file=sys.stderr)
                tickets = follower.work(journal.tickets(date))
        self.outcome.tickets += tickets
        return tickets

    def _book(self, runner: Runner, source: Source, day: Day, tickets: list[Ticket]) -> None:
        inputs = day.filled(tickets)
        result = advance(day.before, inputs)
        book = result.state
        whys = [f"{x.symbol}: {x.note or x.state}" for x in tickets]
        whys += [f"{symbol}: {reason}" for symbol, _, reason in result.cuts]
        if whys and not book.has_traded:
            self.journal.finish()
            raise TarebookError(
                f"No order filled on {inputs.day} ({whys[0]}), so nothing was booked. "
                "The next trading day's run tries again."
            )
        if runner.state() == day.before:
            if book.breaker.tripped:
                modes.halt(self.workspace, f"The {book.breaker.tripped} tripped on {inputs.day}")
            runner.commit(source, day.before, inputs)
        self.outcome.day = inputs.day
        self._say(*inputs.notes, *day.cuts)
        # On a later day a split may have come between, and that day's own check allows for it.
        if clock.now() < _midnight(inputs.day) + timedelta(days=1):
            last = self.journal.last_check()
            for wait in (0, *SETTLING_SECONDS):
                follow.sleep(wait)
                account = self.broker.account(inputs.symbols)
                check = reconcile(book, account, last, traded=day.symbols)
                if not check.mismatches:
                    self.journal.add_check(inputs.day, "after", check)
                    break
            self.journal.finish()
            self._require_match(inputs.day, "after", check, last)
        self.journal.finish()
        self._say(f"Booked {inputs.day}: NAV ${book.nav:,.2f}, with ${book.cash:,.2f} in cash.")
        # Here, so that it is recorded in the book and reaches the webhook.
        _raise_if_halted(self.workspace, self.outcome)

    def _runner(self) -> Runner:
        plan = load_plan(self.path.stem)
        promoted = [mode.frozen for mode in modes.mode_log(self.workspace) if mode.spec][-1]
        if require_frozen(plan).digest != promoted:
            raise TarebookError(
                f"{self.path.stem} was frozen anew after it was promoted. No order was sent. "
                f"Run `tarebook promote {self.path.stem}`."
            )
        return Runner(self.path, plan, store.PAPER)

    def _stop(self, day: Day) -> str:
        if modes.current_mode(self.workspace).mode != modes.ACTIVE:
            return "halted"
        late = clock.now() >= day.closes_at - LAST_ORDER_BEFORE_CLOSE
        return "too late in the day" if late else ""

    def _require_account(self, account: Account, number: str) -> None:
        if account.number != number:
            raise TarebookError(
                f"These keys open account {account.number}, but the book trades {number}. "
                f"Use its keys, or {self._anew}"
            )

    @property
    def _anew(self) -> str:
        return f"move {self.path} and {journal_path(self.path).name} away to start a new book."

    def _require_match(self, date: str, moment: str, check: Check, last: Check | None) -> None:
        if check.mismatches:
            reason = f"Book and broker differ. {' '.join(check.mismatches)}"
            # Halt first: a stored mismatch in a workspace that is not halted counts as accepted.
            mode = modes.halt(self.workspace, reason)
            last = last or Check.first(check.account, check.outside_cash)
            self.journal.add_check(
                date, moment, last.model_copy(update={"mismatches": check.mismatches})
            )
            raise TarebookError(f"{mode.lines[0]} Rearming accepts the broker's figures.")

    def _halt(self, reason: str) -> NoReturn:
        raise TarebookError(modes.halt(self.workspace, reason).lines[0]) from None

    def _say(self, *lines: str) -> None:
        self.outcome.notes += lines

    @contextmanager
    def _halting(self) -> Iterator[None]:
        try:
            yield
        except StaleData as error:
            self._halt(str(error))
        except IllegalTransition as error:
            self._halt(
                f"{error} Run `tarebook halt` to cancel the rest. If it recurs, {self._anew}"
            )
        except BrokerError as error:
            raise BrokerError(
                f"{error} Run `tarebook paper` again: it takes up any order where it was left, "
                "and sends none twice."
            ) from None


@contextmanager
def _alone(workspace: Workspace) -> Iterator[None]:
    try:
        with FileLock(workspace.home / "paper.lock", timeout=0):
            yield
    except Timeout:
        raise TarebookError("Another `tarebook paper` is running. This one sent nothing.") from None


def _raise_if_halted(workspace: Workspace, outcome: Outcome) -> None:
    if (mode := modes.current_mode(workspace)).mode == modes.HALTED:
        raise TarebookError("\n".join([*mode.lines, *outcome.notes]))


def _midnight(day: str) -> datetime:
    return datetime.fromisoformat(day).replace(tzinfo=UTC)
