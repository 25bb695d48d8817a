"""One paper day: read the broker, reconcile, decide, trade, book, and reconcile again."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from math import prod
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from tarebook import clock
from tarebook.book.orders import WORDING, Reason
from tarebook.calendar import get_calendar
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.paper.broker import ID_PREFIX, Account, Broker, BrokerError, with_defaults
from tarebook.paper.journal import OrderJournal, journal_path, migrations
from tarebook.paper.order_states import (
    BrokerOrder,
    IllegalTransition,
    State,
    Update,
    move,
)
from tarebook.paper.proposal import BrokerView, Proposal, propose_today
from tarebook.paper.reconcile import Check, Reconciliation
from tarebook.paper.trading import Trading, midnight, reconcile_settled
from tarebook.shadow import alerts, live, store
from tarebook.shadow.day import BookState
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.shadow.status import OVERDUE, concern_of, read_status
from tarebook.text import listed
from tarebook.workspace import modes
from tarebook.workspace.backup import PAPER_LOCK
from tarebook.workspace.events import read_events
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import open_store


@dataclass
class Outcome:
    """`day` is the last day that this run booked, if any."""

    day: str | None = None
    notes: list[str] = field(default_factory=list)
    orders: list[BrokerOrder] = field(default_factory=list)


def run_paper(workspace: Workspace, broker: Broker) -> Outcome:
    """Finish any day that was cut short. Then, if a day is due, mark it and, if ACTIVE, trade."""
    outcome = Outcome()
    if name := modes.last_promoted(workspace):
        book = store.book_path(workspace, name, store.PAPER)
        with (
            _alone(workspace),
            reporting_failure(workspace),
            open_store(journal_path(book), migrations, workspace=workspace) as db,
        ):
            _PaperRun(workspace, with_defaults(broker), book, OrderJournal(db), outcome).run()
            # Raised inside `reporting_failure`, a halt is recorded and posted once a booked day.
            if outcome.day:
                _raise_if_halted(workspace, outcome)
                alerts.post_attention(book)
                alerts.heartbeat()
    _raise_if_halted(workspace, outcome)
    return outcome


@contextmanager
def reporting_failure(workspace: Workspace | None) -> Iterator[None]:
    """While a spec is promoted, post a failure. If a run is due, record it in the book too."""
    try:
        yield
    except Exception as error:
        if workspace is None or not (name := modes.current_mode(workspace).spec):
            raise
        today = None
        with suppress(TarebookError):
            book = store.book_path(workspace, name, store.PAPER)
            runner = Runner(book, load_plan(name), store.PAPER, workspace)
            today = live.open_day(get_calendar(runner.plan.file.spec.calendar), clock.now())
        if today:
            with runner.recording(today):
                raise
        alerts.notify(f"tarebook: the paper run of {name} failed. {error}")
        raise


@dataclass
class _PaperRun:
    workspace: Workspace
    broker: Broker
    path: Path
    journal: OrderJournal
    outcome: Outcome

    def run(self) -> None:
        try:
            if stored := self.journal.unfinished():
                self._resume(Proposal.load(stored))
            if (mode := modes.current_mode(self.workspace).mode) == modes.ACTIVE:
                self._if_due(self._trade)
            elif mode == modes.HALTED:
                self._if_due(self._mark)
            else:
                # A retired spec may be edited or deleted, which ends its record and is no fault.
                try:
                    self._if_due(self._mark)
                except TarebookError as error:
                    self._say(f"The book of the retired spec was not marked. {error}")
        except IllegalTransition as error:
            self._halt(
                f"{error} Run `tarebook halt` to cancel the rest. If it recurs, {self._anew}"
            )
        except BrokerError as error:
            raise BrokerError(
                f"{error} Run `tarebook paper` again: it takes up any order where it was left, "
                "and sends none twice."
            ) from None

    def _if_due(self, act: Callable[[Runner, BookState | None, str], None]) -> None:
        runner, now = self._runner(), clock.now()
        calendar, state = get_calendar(runner.plan.file.spec.calendar), runner.read().state
        if (today := live.open_day(calendar, now)) is None:
            self._say(f"The next run is due on {live.next_due(calendar, now):%A %F at %H:%M %Z}.")
            self._post_if_overdue(live.next_due(calendar, now) + live.BEFORE_CLOSE)
        elif state and state.scheduled_to >= today:
            self._say(f"{today} is booked, and a day trades once.")
        else:
            if state:
                self.journal.rewind_to(state.day)
            act(runner, state, today)

    def _post_if_overdue(self, next_close: datetime) -> None:
        """A job that always runs too late would otherwise never be heard from."""
        if self.path.exists():
            concerns = read_status(self.path).concerns
        elif modes.current_mode(self.workspace).spec:
            alerts.await_book(self.path, next_close)
            concerns = alerts.never_begun(self.path)
        else:
            return
        alerts.post_attention(self.path, concerns)
        self._say(*(f"! {concern}" for concern in concerns if concern.code == OVERDUE))

    def _mark(self, runner: Runner, state: BookState | None, today: str) -> None:
        """Value the book without the broker. A rearm later in the day may still trade."""
        last = self.journal.last_check()
        if state is None or last is None:
            _raise_if_halted(self.workspace, self.outcome)
        elif state.day < today:
            source = live.open_live(runner, today)
            proposal = Proposal.served(runner, source, today, trade=False)
            self._begin_and_book(runner, source, proposal, proposal.carry(last))

    def _trade(self, runner: Runner, state: BookState | None, today: str) -> None:
        if not self.broker.is_open():
            raise TarebookError("The broker says that the market is closed. No order was sent.")
        last = self.journal.last_check()
        if state is None and (traded := self.journal.last_fill()):
            raise TarebookError(
                f"The journal has fills up to {traded}, but {self.path} has none of them. No order "
                f"was sent. Put the book back with `tarebook restore BACKUP`, or {self._anew}"
            )
        source = live.open_live(runner, today, self.broker.quote_source())
        view = self._view(source.symbols)
        account = view.account()
        self._require_account(account, last if state else None)
        if account.blocked:
            raise TarebookError(f"The broker has blocked {account.number}. No order was sent.")
        sent = self._ours(view, state.day if state else today)
        # A restored book lacks the days that traded after its backup.
        later = {*sent, *self.journal.dates_after(state.day)} if state else set()
        if state and last and (lost := sorted(x for x in later if state.day < x < today)):
            self._recover(runner, source, lost[0], sent[lost[0]], last)
            return self._if_due(self._trade)
        proposal = propose_today(runner, source, today, account)
        self._adopt(proposal, sent[today])
        expected = proposal.carry(last) if state and last else None
        orders = self._trading(proposal, expected).follow_sent() if expected else []
        found = reconcile_settled(proposal, view, expected, orders)
        found.accept_if_rearmed()
        found.report_foreign()
        self._require_match(today, "before", found, last if expected else None)
        self._say(*found.notes)
        return self._begin_and_book(runner, source, proposal.with_findings(found), found.check)

    def _ours(self, view: BrokerView, since: str) -> dict[str, list[Update]]:
        """By date, the broker's orders that have our ids."""
        found = defaultdict(list)
        for update in self.broker.orders(midnight(since)):
            if update.client_id.startswith(ID_PREFIX):
                date = update.client_id.removeprefix(ID_PREFIX)[:10]
                found[date].append(update._replace(symbol=view.name(update.symbol)))
        return found

    def _recover(
        self, runner: Runner, today: Source, day: str, updates: list[Update], last: Check
    ) -> None:
        """Book a lost day on its own date: at its official closes, with the broker's fills."""
        source = Source(runner.plan, today.history, runner.read())
        proposal = Proposal.served(runner, source, day)
        self._adopt(proposal, updates)
        self._begin_and_book(runner, source, proposal, proposal.carry(last))

    def _adopt(self, proposal: Proposal, updates: list[Update]) -> None:
        """Tell the journal of orders that the broker has, and that a restore made it forget."""
        sent = {update.client_id for update in updates}
        known = {order.client_id for order in self.journal.orders(proposal.day)}
        new = [update for update in updates if update.client_id not in known]
        symbols = proposal.inputs.symbols if proposal.before or known else []
        if strays := [update.client_id for update in new if update.symbol not in symbols]:
            self._halt(
                f"The broker has orders that this workspace has no record of: {listed(strays)}. "
                "Another may be trading the same account"
            )
        for order in self.journal.orders(proposal.day):
            if order.state == State.INTENDED and order.client_id in sent:
                self.journal.record(order, move(order, State.SENT))
        orders = [
            BrokerOrder(x.client_id, x.symbol, quantity, proposal.quote(x.symbol))
            for x in new
            if (quantity := x.quantity or x.filled)
        ]
        found = [order._replace(state=State.OPEN, reason="recovered") for order in orders]
        self.journal.intend(proposal.day, found)

    def _resume(self, proposal: Proposal) -> None:
        """The orders come first, since following them needs neither the rules nor any prices."""
        check, orders = self.journal.last_check(), self.journal.orders(proposal.day)
        assert check is not None
        self._say(f"The run of {proposal.day} was cut short, and is now finished.")
        if orders or proposal.result.orders:
            view = self._view(proposal.inputs.symbols)
            self._require_account(account := view.account(), check)
            found = proposal.reconcile(view, account, check, orders)
            self._say(*(f"On restart: {line}" for line in found.check.mismatches))
            self._adopt(proposal, self._ours(view, proposal.day)[proposal.day])
        trading = self._trading(proposal, check)
        orders = trading.execute()
        self._book(self._runner(), None, trading, orders)

    def _begin_and_book(
        self, runner: Runner, source: Source, proposal: Proposal, check: Check
    ) -> None:
        self.journal.begin(proposal.day, proposal.dump(), check)
        trading = self._trading(proposal, check)
        self._book(runner, source, trading, trading.execute())

    def _book(
        self, runner: Runner, source: Source | None, trading: Trading, orders: list[BrokerOrder]
    ) -> None:
        proposal, check = trading.proposal, trading.check
        day, state, found = proposal.day, runner.read().state, None
        whys = [f"{order.symbol}: {order.why or order.state}" for order in orders]
        whys += [f"{symbol}: {WORDING[reason]}" for symbol, _, reason in proposal.result.cuts]
        has_traded = state and state.book.balance.has_traded
        if whys and not has_traded and not any(order.filled for order in orders):
            self.journal.finish(day, check)
            said = f"No order filled on {day} ({whys[0]}), so nothing was booked."
            if trading.is_past:
                self._say(said)
                return
            raise TarebookError(f"{said} The next trading day's run tries again.")
        if _progress(state) == _progress(proposal.before):
            if any(order.filled for order in orders):
                orders, found = trading.confirm(orders)
            inputs = proposal.filled(orders, list(trading.remarks(orders)))
            after = runner.add(state, inputs).state
            self._halt_if_tripped(proposal, after)
            runner.commit(source)
            self._say(*(str(concern_of(note)) for note in inputs.notes), *proposal.cuts)
            self._say(*_uncharged(proposal))
            self._say(f"Booked {day}: NAV ${after.nav:,.2f}, with ${after.cash:,.2f} in cash.")
        self.outcome.day, self.outcome.orders = day, self.outcome.orders + orders
        self.journal.finish(day, expected := check.after_trades(orders))
        if found:
            self._require_match(day, "after", found, expected)

    def _trading(self, proposal: Proposal, check: Check) -> Trading:
        def is_active() -> bool:
            return modes.current_mode(self.workspace).mode == modes.ACTIVE

        view, splits = self._view(proposal.inputs.symbols), partial(self._split_since, proposal.day)
        return Trading(proposal, check, view, self.journal, is_active, splits)

    def _split_since(self, day: str, symbol: str) -> float:
        history, today = live.open_history(self._runner())
        row, column, ratio, _ = history.actions
        later = (history.dates[row].astype(str) > day) & (column == history.symbols.index(symbol))
        return prod(ratio[later & (ratio > 0)].tolist()) * today.get(symbol, (1.0,))[0]

    def _runner(self) -> Runner:
        plan = load_plan(self.path.stem)
        promoted = [mode.frozen for mode in modes.mode_log(self.workspace) if mode.spec][-1]
        if require_frozen(plan).digest != promoted:
            raise TarebookError(
                f"{self.path.stem} was frozen anew after it was promoted. No order was sent. "
                f"Run `tarebook promote {self.path.stem}`."
            )
        return Runner(self.path, plan, store.PAPER, self.workspace)

    def _view(self, symbols: list[str]) -> BrokerView:
        return BrokerView(self.broker, read_events(self.workspace), symbols)

    def _require_account(self, account: Account, last: Check | None) -> None:
        if last and account.number != last.account:
            raise TarebookError(
                f"This is account {account.number}, but the book trades {last.account}. Use its "
                f"broker and keys, or {self._anew}"
            )

    @property
    def _anew(self) -> str:
        return (
            f"run `tarebook start-again` on {self.path} and on {journal_path(self.path).name} "
            "beside it, to start a new book."
        )

    def _require_match(
        self, day: str, moment: str, found: Reconciliation, last: Check | None
    ) -> None:
        if found.check.differences:
            reason = f"Book and broker differ. {' '.join(found.check.mismatches)} {found.advice}"
            # Halt first: a stored difference in a workspace that is not halted counts as accepted.
            mode = modes.halt(self.workspace, reason)
            shown = found.check.model_dump(include={"differences", "mismatches"})
            self.journal.add_check(day, moment, (last or found.last).model_copy(update=shown))
            raise TarebookError(mode.lines[0])

    def _halt_if_tripped(self, proposal: Proposal, after: BookState) -> None:
        was = proposal.before and proposal.before.tripped and not proposal.inputs.rearm
        if after.tripped and not was and modes.current_mode(self.workspace).spec:
            breaker = WORDING[Reason(after.book.balance.tripped)]
            modes.halt(self.workspace, f"The {breaker} tripped on {proposal.day}")

    def _halt(self, reason: str) -> NoReturn:
        raise TarebookError(modes.halt(self.workspace, reason).lines[0]) from None

    def _say(self, *lines: str) -> None:
        self.outcome.notes += lines


def _uncharged(proposal: Proposal) -> Iterator[str]:
    dividends, fee = proposal.result.dividends, proposal.result.borrow_fee
    if dividends:
        yield f"Dividends of {dividends:+,.2f} dollars fell due. They count once they are paid."
    if fee:
        yield f"Borrow fees of ${fee:,.2f} fell due, which a paper account does not charge."


def _progress(state: BookState | None) -> tuple[str, str] | None:
    return (state.day, state.scheduled_to) if state else None


@contextmanager
def _alone(workspace: Workspace) -> Iterator[None]:
    try:
        with FileLock(workspace.home / PAPER_LOCK, timeout=0):
            yield
    except Timeout:
        raise TarebookError("Another `tarebook paper` is running. This one sent nothing.") from None


def _raise_if_halted(workspace: Workspace, outcome: Outcome) -> None:
    if (mode := modes.current_mode(workspace)).mode == modes.HALTED:
        raise TarebookError("\n".join([*mode.lines, *outcome.notes]))
