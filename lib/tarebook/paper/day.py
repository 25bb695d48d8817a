"""One paper day: read the broker, reconcile, decide, trade, book, and reconcile again."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from time import sleep
from typing import NoReturn

from filelock import FileLock, Timeout

from tarebook import clock
from tarebook.book.orders import WORDING, Reason
from tarebook.calendar import get_calendar
from tarebook.data.costs.quotes import NO_QUOTE, Quote
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.paper import follow
from tarebook.paper.broker import Account, Broker, BrokerError, BrokerView, with_defaults
from tarebook.paper.journal import OrderJournal, journal_path, migrations, read_journal
from tarebook.paper.order_states import BrokerOrder, IllegalTransition, State, Update, move
from tarebook.paper.proposal import Proposal
from tarebook.paper.rebalance import Rebalance, unfilled
from tarebook.paper.reconcile import Check, Reconciliation
from tarebook.shadow import alerts, live, store
from tarebook.shadow.day import BookState, Note
from tarebook.shadow.runner import Runner, progress_of
from tarebook.shadow.source import Source
from tarebook.shadow.status import OVERDUE, concern_of, read_status
from tarebook.text import listed
from tarebook.workspace import modes
from tarebook.workspace.backup import PAPER_LOCK
from tarebook.workspace.events import read_events
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import open_store

# Balances can trail the fills that changed them, so an account that differs is read again.
SETTLING_SECONDS = (1, 4, 10)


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
            # A halt that is raised in here is recorded and posted, so that is once a booked day.
            if outcome.day:
                _raise_if_halted(workspace, outcome)
                alerts.post_attention(book)
                alerts.heartbeat()
    _raise_if_halted(workspace, outcome)
    return outcome


def preview(workspace: Workspace, broker: Broker, spec: str) -> Outcome:
    """Any frozen spec's orders, if each stage filled at its quotes. Nothing is sent or booked."""
    require_frozen(plan := load_plan(spec))
    book, broker = store.book_path(workspace, plan.file.name, store.PAPER), with_defaults(broker)
    with read_journal(book) as journal:
        if journal.unfinished():
            raise TarebookError("The last run was cut short. Run `tarebook paper` to finish it.")
        last = journal.last_check()
    runner = Runner(book, plan, store.PAPER, workspace)
    source, prices = _latest_prices(runner, broker)
    view, orders = BrokerView(broker, read_events(workspace), source.symbols), list[BrokerOrder]()
    proposal = _propose(runner, source, view.account())
    found = proposal.reconcile(view, proposal.carry(last) if last and source.state else None, [])
    found.accept_if_rearmed()
    found.report_foreign()
    proposal = proposal.with_findings(found)

    def pretend(new: list[BrokerOrder]) -> list[BrokerOrder]:
        orders.extend(new)
        return [x.filled_at_quote() if x.state == State.INTENDED else x for x in orders]

    Rebalance(proposal, found.check, view, dry_run=True).carry_out([], pretend)
    due = f"{kind} rebalance" if (kind := proposal.inputs.rebalance) else "no rebalance due"
    notes = [f"Dry run for {source.day}, at {prices}: {due}. Nothing was sent.", *found.notes]
    notes += [str(concern_of(note)) for note in proposal.inputs.notes]
    notes += [f"A real run would halt. {line}" for line in found.check.mismatches]
    return Outcome(None, notes + proposal.cuts, orders)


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
            if self._mode() != modes.INDEXED:
                self._run_if_due()
            else:
                # A retired spec may be edited or deleted, which ends its record and is no fault.
                try:
                    self._run_if_due()
                except TarebookError as error:
                    self._say(f"The book of the retired spec was not marked. {error}")
        except IllegalTransition as error:
            advice = f"Run `tarebook halt` to cancel the rest. If it recurs, {self._start_anew}"
            self._halt(f"{error} {advice}")
        except BrokerError as error:
            raise BrokerError(
                f"{error} Run `tarebook paper` again: it takes up any order where it was left, "
                "and sends none twice."
            ) from None

    def _run_if_due(self) -> None:
        calendar, now = get_calendar(self._runner.plan.file.spec.calendar), clock.now()
        state, today = self._runner.read().state, live.open_day(calendar, now)
        if today is None:
            self._say_when_due(live.next_due(calendar, now))
        elif state and state.scheduled_to >= today:
            self._say(f"{today} is booked, and a day trades once.")
        else:
            if state:
                self.journal.rewind_to(state.day)
            (self._trade if self._mode() == modes.ACTIVE else self._mark)(state, today)

    def _say_when_due(self, due: datetime) -> None:
        """Post any missed days, or a job that always runs too late would never be heard from."""
        self._say(f"The next run is due on {due:%A %F at %H:%M %Z}.")
        if self.path.exists():
            concerns = read_status(self.path).concerns
        elif modes.current_mode(self.workspace).spec:
            alerts.await_book(self.path, due + live.BEFORE_CLOSE)
            concerns = alerts.never_begun(self.path)
        else:
            return
        alerts.post_attention(self.path, concerns)
        self._say(*(f"! {concern}" for concern in concerns if concern.code == OVERDUE))

    def _mark(self, state: BookState | None, today: str) -> None:
        """Value the book without the broker. A rearm later in the day may still trade."""
        last = self.journal.last_check()
        if state is None or last is None:
            _raise_if_halted(self.workspace, self.outcome)
        elif state.day < today:
            source = live.open_live(self._runner, today)
            proposal = Proposal.for_day(self._runner, source, today, trade=False)
            self._begin(proposal, proposal.carry(last), source)

    def _trade(self, state: BookState | None, today: str) -> None:
        if not self.broker.is_open():
            raise TarebookError("The broker says that the market is closed. No order was sent.")
        if state is None and (traded := self.journal.last_fill()):
            raise TarebookError(
                f"The journal has fills up to {traded}, but {self.path} has none of them. No order "
                f"was sent. Put the book back with `tarebook restore BACKUP`, or {self._start_anew}"
            )
        last = self.journal.last_check() if state else None
        source = live.open_live(self._runner, today, self.broker.quote_source())
        view = self._view(source.symbols)
        self._require_same(account := view.account(), last)
        if account.blocked:
            raise TarebookError(f"The broker has blocked {account.number}. No order was sent.")
        sent = view.our_orders(state.day if state else today)
        if state and last and self._recover(state.day, source, sent):
            _raise_if_halted(self.workspace, self.outcome)
            source = live.open_live(self._runner, today, self.broker.quote_source())
            last = self.journal.last_check()
        proposal = _propose(self._runner, source, account)
        self._adopt(proposal, sent)
        expected = proposal.carry(last) if last else None
        orders = self._follower(proposal, expected).follow() if expected else []
        # A simulated fill does not move the account, and the check takes it in when the day ends.
        real = [order for order in orders if order.reason != "simulated"]
        found = _reconcile_settled(proposal, view, expected, real)
        found.accept_if_rearmed()
        found.report_foreign()
        self._require_match(today, "before", found, last or found.last)
        self._say(*found.notes)
        self._begin(proposal.with_findings(found), found.check, source)

    def _recover(self, booked: str, today: live.Live, sent: dict[str, list[Update]]) -> bool:
        """Book each day that traded after a restored book's backup. Gives whether there was one.

        It is booked on its own date, at its official closes and with the broker's fills.
        """
        traded = {*sent, *self.journal.dates_after(booked)}
        lost = sorted(day for day in traded if booked < day < today.day)
        for day in lost:
            source = Source(self._runner.plan, today.history, self._runner.read())
            proposal, last = Proposal.for_day(self._runner, source, day), self.journal.last_check()
            assert last is not None
            self._adopt(proposal, sent)
            self._begin(proposal, proposal.carry(last), source)
        return bool(lost)

    def _adopt(self, proposal: Proposal, sent: dict[str, list[Update]]) -> None:
        """Tell the journal of orders that the broker has, and that a restore made it forget."""
        known, new = {x.client_id: x for x in self.journal.orders(proposal.day)}, []
        for update in sent.get(proposal.day, []):
            if (order := known.get(update.client_id)) is None:
                new.append(update)
            elif order.state == State.INTENDED:
                self.journal.record(order, move(order, State.SENT))
        symbols = proposal.inputs.symbols if proposal.before or known else []
        strays = [update.client_id for update in new if update.symbol not in symbols]
        if not strays and new and not proposal.could_have_sent(new):
            strays = [update.client_id for update in new]
        if strays:
            self._halt(
                f"The broker has orders that this workspace has no record of: {listed(strays)}. "
                "Another workspace may trade this account, or a restore may have lost them. Stop "
                "any other, run `tarebook paper` to mark the book, and rearm on a later day"
            )
        orders = [
            BrokerOrder(x.client_id, x.symbol, quantity, proposal.quote(x.symbol))
            for x in new
            if (quantity := x.quantity or x.filled)
        ]
        found = [order._replace(state=State.OPEN, reason="recovered") for order in orders]
        self.journal.intend(proposal.day, found)

    def _resume(self, proposal: Proposal) -> None:
        check, orders = self.journal.last_check(), self.journal.orders(proposal.day)
        assert check is not None
        self._say(f"The run of {proposal.day} was cut short, and is now finished.")
        if orders or proposal.result.orders:
            view = self._view(proposal.inputs.symbols)
            found = proposal.reconcile(view, check, orders)
            self._require_same(found.account, check)
            self._say(*(f"On restart: {line}" for line in found.check.mismatches))
            self._adopt(proposal, view.our_orders(proposal.day))
        self._finish(proposal, check, None)

    def _begin(self, proposal: Proposal, check: Check, source: Source) -> None:
        self.journal.begin(proposal.day, proposal.dump(), check)
        self._finish(proposal, check, source)

    def _finish(self, proposal: Proposal, check: Check, source: Source | None) -> None:
        """Trade and book. The orders come first, as following them does not need the spec."""
        follower, day, found = self._follower(proposal, check), proposal.day, None
        orders = follower.follow() if proposal.inputs.may_trade else []
        orders = Rebalance(proposal, check, follower.view).carry_out(orders, follower.send)
        state, any_filled = self._runner.read().state, any(order.filled for order in orders)
        whys = [f"{order.symbol}: {order.why or order.state}" for order in orders]
        whys += [f"{symbol}: {WORDING[reason]}" for symbol, _, reason in proposal.result.cuts]
        if whys and not any_filled and not (state and state.book.balance.has_traded):
            self.journal.finish(day, check)
            said = f"No order filled on {day} ({whys[0]}), so nothing was booked."
            if not proposal.is_past:
                raise TarebookError(f"{said} The next trading day's run tries again.")
            self._say(said)
            return
        # A run may have been killed between writing the book and finishing the journal.
        if progress_of(state) == progress_of(proposal.before):
            orders = follower.at_final_prices() if any_filled else orders
            # A split may have come since a past day, so leave reconciling to today's run.
            if any_filled and not proposal.is_past:
                found = _reconcile_settled(proposal, follower.view, check, orders)
            self._book(proposal, state, orders, source)
        self.outcome.day, self.outcome.orders = day, self.outcome.orders + orders
        self.journal.finish(day, expected := check.after_trades(orders))
        if found:
            self._require_match(day, "after", found, expected)

    def _book(
        self,
        proposal: Proposal,
        state: BookState | None,
        orders: list[BrokerOrder],
        source: Source | None,
    ) -> None:
        notes, fills = [*proposal.inputs.notes, *_remarks(proposal, orders)], proposal.fills(orders)
        inputs = replace(proposal.inputs, fills=fills, unfilled=unfilled(orders), notes=notes)
        after = self._runner.add(state, inputs).state
        was_tripped = state and state.tripped and not inputs.rearm
        if after.tripped and not was_tripped and modes.current_mode(self.workspace).spec:
            breaker = WORDING[Reason(after.book.balance.tripped)]
            modes.halt(self.workspace, f"The {breaker} tripped on {after.day}")
        self._runner.commit(source)
        self._say(*(str(concern_of(note)) for note in inputs.notes), *proposal.cuts)
        if due := proposal.result.dividends:
            self._say(f"Dividends of {due:+,.2f} dollars fell due. They count once they are paid.")
        if fee := proposal.result.borrow_fee:
            self._say(f"Borrow fees of ${fee:,.2f} fell due, which paper accounts do not charge.")
        self._say(f"Booked {after.day}: NAV ${after.nav:,.2f}, with ${after.cash:,.2f} in cash.")

    @cached_property
    def _runner(self) -> Runner:
        name, plan = self.path.stem, load_plan(self.path.stem)
        promoted = [mode.frozen for mode in modes.mode_log(self.workspace) if mode.spec][-1]
        if require_frozen(plan).digest != promoted:
            raise TarebookError(
                f"{name} was frozen anew after it was promoted. No order was sent. "
                f"Run `tarebook promote {name}`."
            )
        return Runner(self.path, plan, store.PAPER, self.workspace)

    def _follower(self, proposal: Proposal, check: Check) -> follow.Follower:
        return follow.Follower(
            proposal,
            check,
            self._view(proposal.inputs.symbols),
            self.journal,
            is_active=lambda: self._mode() == modes.ACTIVE,
            open_history=lambda: live.open_history(self._runner),
        )

    def _view(self, symbols: list[str]) -> BrokerView:
        return BrokerView(self.broker, read_events(self.workspace), symbols)

    def _mode(self) -> str:
        return modes.current_mode(self.workspace).mode

    @property
    def _start_anew(self) -> str:
        return (
            f"run `tarebook start-again` on {self.path} and on {journal_path(self.path).name} "
            "beside it, to start a new book."
        )

    def _require_same(self, account: Account, last: Check | None) -> None:
        if last and account.number != last.account:
            raise TarebookError(
                f"This is account {account.number}, but the book trades {last.account}. Use its "
                f"broker and keys, or {self._start_anew}"
            )

    def _require_match(self, day: str, moment: str, found: Reconciliation, last: Check) -> None:
        if found.check.differences:
            reason = f"Book and broker differ. {' '.join(found.check.mismatches)} {found.advice}"
            # Halt first: a stored difference in a workspace that is not halted counts as accepted.
            mode = modes.halt(self.workspace, reason)
            shown = found.check.model_dump(include={"differences", "mismatches"})
            self.journal.add_check(day, moment, last.model_copy(update=shown))
            raise TarebookError(mode.lines[0])

    def _halt(self, reason: str) -> NoReturn:
        raise TarebookError(modes.halt(self.workspace, reason).lines[0]) from None

    def _say(self, *lines: str) -> None:
        self.outcome.notes += lines


def _propose(runner: Runner, source: live.Live, account: Account) -> Proposal:
    if source.state:
        return Proposal.for_day(runner, source, source.day)
    return Proposal.opening(runner, source, source.day, account)


def _latest_prices(runner: Runner, broker: Broker) -> tuple[live.Live, str]:
    """Live quotes while the market is open, or else the last closes, and words that say which."""
    calendar = get_calendar(runner.plan.file.spec.calendar)
    if broker.is_open():
        today = str(calendar.next_day(calendar.last_closed_day(clock.now())))
        return live.open_live(runner, today, broker.quote_source()), "live quotes"
    book, (history, _) = runner.read(), live.open_history(runner)
    closes = zip(history.symbols, history.close[-1].tolist(), strict=True)
    quotes = {name: Quote(x) if x > 0 else Quote(None, problem=NO_QUOTE) for name, x in closes}
    today, events = str(calendar.next_day(history.dates[-1])), read_events(runner.workspace)
    source = live.Live(runner.plan, history, book, today, quotes, events=events)
    return source, f"the closes of {history.dates[-1]}"


def _reconcile_settled(
    proposal: Proposal, view: BrokerView, last: Check | None, orders: list[BrokerOrder]
) -> Reconciliation:
    for wait in (*SETTLING_SECONDS, 0):
        if not (found := proposal.reconcile(view, last, orders)).check.differences:
            break
        sleep(wait)
    return found


def _remarks(proposal: Proposal, orders: list[BrokerOrder]) -> Iterator[Note]:
    """What a person should know of how the day's orders went."""
    passed, symbols = proposal.result.orders, proposal.inputs.symbols
    resting = {symbols[x] for x in passed.column[passed.limit > 0]} if passed else set()
    minutes = follow.FILL_POLLS * follow.POLL_SECONDS / 60
    for order in orders:
        if order.symbol in resting and order.state == State.CANCELLED:
            text = (
                f"The rule's limit order for {order.symbol} was cancelled after at most "
                f"{minutes:g} minutes. The backtest lets it rest all day, and may fill it."
            )
            yield Note("limit_rested", order.symbol, {"text": text})
        elif order.reason in ("recovered", "estimated", "no_borrow"):
            yield Note(order.reason, order.symbol, {"text": f"{order.client_id}: {order.why}."})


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
