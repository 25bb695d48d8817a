"""A paper day as the book sees it: what it holds, what it wants to trade, and what then filled."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from tarebook import clock
from tarebook.book.orders import WORDING, Reason, closing_part
from tarebook.errors import TarebookError
from tarebook.paper.broker import Account, BrokerView, midnight
from tarebook.paper.order_states import (
    BrokerOrder,
    State,
    Update,
    cash_traded,
    same_shares,
    shares_traded,
)
from tarebook.paper.reconcile import POSTING_DELAY, Check, Holdings, Reconciliation
from tarebook.shadow import formats
from tarebook.shadow.day import DELISTING, BookState, Fill, Inputs, Note, Result, propose
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source

# Sized at other prices, an order differs by less than this part of its holding, and one share.
SIZING_ERROR = 0.1


@dataclass(frozen=True)
class Proposal:
    """One run's book and inputs. All that follows from them is the same in every process."""

    before: BookState | None
    inputs: Inputs
    closes_at: datetime

    @classmethod
    def for_day(cls, runner: Runner, source: Source, day: str, trade: bool = True) -> "Proposal":
        inputs = runner.serve(source, source.state, day, trade)
        # A tripped breaker halts the workspace, so if this run may trade, the user has rearmed.
        inputs.rearm = bool(trade and source.state and source.state.tripped)
        return cls(source.state, inputs, source.history.calendar.close_time(day))

    @classmethod
    def opening(cls, runner: Runner, source: Source, day: str, account: Account) -> "Proposal":
        """A new book's first day. Its seed is no more than the account is free to spend."""
        wanted, cash = runner.seed, account.cash - account.short_proceeds
        if cash <= 0:
            raise TarebookError(f"Account {account.number} has no cash in US dollars for a seed.")
        runner.seed = min(wanted, cash)
        proposal = cls.for_day(runner, source, day)
        if cash < wanted:
            text = f"The seed is ${cash:,.2f}, all of the account's cash, and not ${wanted:,.2f}."
            proposal.inputs.notes.append(Note("seed", "", {"text": text}))
        return proposal

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Proposal":
        before = stored["before"] and formats.load_state(stored["before"])
        closes_at = datetime.fromisoformat(stored["closes_at"])
        return cls(before, formats.load_inputs(stored["inputs"]), closes_at)

    def dump(self) -> dict[str, Any]:
        return {
            "before": self.before and json.loads(formats.dump_state(self.before)),
            "inputs": json.loads(formats.dump_inputs(self.inputs)),
            "closes_at": self.closes_at.isoformat(),
        }

    @property
    def day(self) -> str:
        return self.inputs.day

    @property
    def is_past(self) -> bool:
        """Whether the night has begun, in which a broker posts fees, dividends and splits."""
        return clock.now() >= midnight(self.day) + timedelta(days=1)

    @cached_property
    def result(self) -> Result:
        """The book after the day's splits and before its trades, and what passed the gate."""
        return propose(self.before, self.inputs)

    @property
    def cuts(self) -> list[str]:
        """What sizing and the gate held back, apart from the routine room made for costs."""
        return [
            f"{symbol}: {shares:+,.4f} shares cut, {WORDING[reason]}."
            for symbol, shares, reason in self.result.cuts
            if reason != Reason.CASH_SHORT
        ]

    def quote(self, symbol: str) -> float:
        return float(self.inputs.days.prices[-1, self.inputs.symbols.index(symbol)])

    def could_have_sent(self, orders: list[Update]) -> bool:
        """Whether this book wants about these trades. Another workspace's have the same ids."""
        if (passed := self.result.orders) is None:
            return False
        # What the gate holds back now, at the close, it may have passed at the quotes.
        names = (self.inputs.symbols[column] for column in passed.column)
        wanted = defaultdict(float, zip(names, passed.quantity, strict=True))
        for symbol, shares, _ in self.result.cuts:
            wanted[symbol] += shares
        sent, held = defaultdict[str, float](float), self.result.state.positions
        for order in orders:
            sent[order.symbol] += order.quantity if order.state == State.OPEN else order.filled
        return all(
            abs(shares - closing_part(shares, -wanted[symbol]))
            <= SIZING_ERROR * (abs(held.get(symbol, 0)) + abs(wanted[symbol])) + 1
            for symbol, shares in sent.items()
        )

    def holdings(self, orders: list[BrokerOrder]) -> Holdings:
        """The book once `orders` have filled."""
        state, held = self.result.state, shares_traded(orders)
        for symbol, shares in state.positions.items():
            held[symbol] += shares
        positions = {symbol: n for symbol, n in held.items() if not same_shares(n, 0)}
        marks = dict(zip(state.symbols, state.marks.tolist(), strict=True))
        cash = state.cash + cash_traded(orders)
        return Holdings(cash, positions, state.nav, marks, state.suspects)

    def carry(self, last: Check) -> Check:
        """The last check, after the splits, delistings and dividends that this day brings."""
        check, result = last.model_copy(deep=True), self.result
        check.unpaid += result.dividends
        check.borrow_fees += result.borrow_fee
        check.payouts |= {
            x.symbol: x.cash for x in result.entries if x.code == DELISTING and x.cash
        }
        then, now = self.before.positions if self.before else {}, result.state.positions
        for symbol in then.keys() & now.keys():
            if (ratio := now[symbol] / then[symbol]) != 1:
                check.splits[symbol] = check.splits.get(symbol, 1.0) * ratio
                for shares in (check.foreign, check.unapplied):
                    if symbol in shares:
                        shares[symbol] *= ratio
        return check

    def reconcile(
        self, view: BrokerView, last: Check | None, orders: list[BrokerOrder]
    ) -> Reconciliation:
        """Set the book, with `orders` filled, against the account. `last` is already carried."""
        today, book, account = date.fromisoformat(self.day), self.holdings(orders), view.account()
        since = last.activities_from if last else today - POSTING_DELAY
        activities = view.activities(since)
        # With no earlier check, all that is known is that the account should have the book's cash.
        last = last or Check(
            account=account.number,
            outside_cash=max(account.cash - book.cash, 0),
            activities_from=since,
            activities_seen=[activity.id for activity in activities or ()],
        )
        traded = {order.symbol for order in orders}
        return Reconciliation(last.after_trades(orders), book, account, activities, today, traded)

    def with_findings(self, found: Reconciliation) -> "Proposal":
        """The day with the entries and warnings of its reconciliation."""
        entries, actions = list(self.inputs.entries), self.inputs.days.actions
        for change in found.changes:
            if change.shares:
                # The book takes entries in before the day's splits.
                own = actions.column == self.inputs.symbols.index(change.symbol)
                change = change._replace(shares=float(change.shares / actions.ratio[own].prod()))
            entries.append(change)
        notes = [*self.inputs.notes, *(Note("account", "", {"text": x}) for x in found.warnings)]
        return replace(self, inputs=replace(self.inputs, entries=entries, notes=notes))

    def fills(self, orders: list[BrokerOrder]) -> list[Fill]:
        """One for each symbol that traded."""
        held, fills = self.result.state.positions, []
        for symbol, shares in shares_traded(orders).items():
            if shares:
                own = [order for order in orders if order.symbol == symbol]
                price = sum(order.value for order in own) / shares
                # An exit leaves nothing behind, whatever the ninth decimal says.
                shares = -held[symbol] if same_shares(-shares, held.get(symbol, 0)) else shares
                fills.append(Fill(symbol, shares, price, sum(order.commission for order in own)))
        return fills
