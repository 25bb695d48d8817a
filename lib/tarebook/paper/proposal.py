"""A paper day as the book sees it: what it holds, what it wants to trade, and what then filled."""

import json
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from math import isfinite
from typing import Any

from tarebook.book.orders import WORDING, Reason
from tarebook.book.terms import PAPER_PREFIXES
from tarebook.errors import TarebookError
from tarebook.market.symbols import spelling
from tarebook.paper.broker import Account, Broker
from tarebook.paper.order_states import BrokerOrder, same_shares
from tarebook.paper.rebalance import Rebalance, Trade, cash_traded, shares_traded, unfilled
from tarebook.paper.reconcile import OLD_TICKER, POSTING_DELAY, Check, Holdings, Reconciliation
from tarebook.shadow import formats
from tarebook.shadow.day import (
    DELISTING,
    Adjustment,
    BookState,
    Fill,
    Inputs,
    Note,
    Result,
    propose,
)
from tarebook.shadow.runner import Runner
from tarebook.shadow.source import Source
from tarebook.workspace.events import Events


class BrokerView:
    """A broker, read in the book's own names. A renamed symbol keeps its old name in the book."""

    def __init__(self, broker: Broker, events: Events, symbols: list[str]) -> None:
        self.broker, self.tickers = broker, {name: events.ticker(name) for name in symbols}
        self._names = {spelling(ticker): name for name, ticker in self.tickers.items()}

    def name(self, ticker: str) -> str:
        """The book's name for one of the broker's tickers."""
        unknown = OLD_TICKER.format(ticker) if ticker in self.tickers else ticker
        return self._names.get(spelling(ticker), unknown)

    def account(self) -> Account:
        account = self.broker.account([*self.tickers, *self.tickers.values()])
        if not account.number.startswith(PAPER_PREFIXES):
            raise TarebookError(f"{account.number} is not a paper account. No order was sent.")
        return account._replace(positions={self.name(x): n for x, n in account.positions.items()})

    def activities(self, since: date) -> list | None:
        found = self.broker.activities(since)
        return found and [x._replace(symbol=self.name(x.symbol)) for x in found]


@dataclass(frozen=True)
class Proposal:
    """One run's book and inputs. All that follows from them is the same in every process."""

    before: BookState | None
    inputs: Inputs
    closes_at: datetime

    @classmethod
    def served(cls, runner: Runner, source: Source, day: str, trade: bool = True) -> "Proposal":
        before = source.state
        inputs = runner.serve(source, before, day, trade)
        # A tripped breaker halts the workspace, so a run that may trade comes after a rearm.
        inputs.rearm = bool(trade and before and before.tripped)
        return cls(before, inputs, source.history.calendar.close_time(day))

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

    @cached_property
    def result(self) -> Result:
        """The book after the day's splits and before its trades, and what passed the gate."""
        return propose(self.before, self.inputs)

    @property
    def cuts(self) -> list[str]:
        """What sizing and the gate held back, but for the routine room made for costs."""
        return [
            f"{symbol}: {shares:+,.4f} shares cut, {WORDING[reason]}."
            for symbol, shares, reason in self.result.cuts
            if reason != Reason.CASH_SHORT
        ]

    def quote(self, symbol: str) -> float:
        return float(self.inputs.days.prices[-1, self.inputs.symbols.index(symbol)])

    def holdings(self, orders: list[BrokerOrder]) -> Holdings:
        """The book once `orders` have filled."""
        state, traded = self.result.state, shares_traded(orders)
        held = state.positions
        held |= {symbol: held.get(symbol, 0.0) + shares for symbol, shares in traded.items()}
        held = {symbol: shares for symbol, shares in held.items() if not same_shares(shares, 0)}
        marks = dict(zip(state.symbols, state.marks.tolist(), strict=True))
        return Holdings(state.cash + cash_traded(orders), held, state.nav, marks, state.suspects)

    def carry(self, last: Check) -> Check:
        """The last check, after the splits, delistings and dividends that this day brings."""
        result, then = self.result, self.before.positions if self.before else {}
        now = result.state.positions
        return last.after_actions(
            {x: now[x] / shares for x, shares in then.items() if now.get(x, shares) != shares},
            {x.symbol: x.cash for x in result.entries if x.code == DELISTING and x.cash},
            unpaid=result.dividends,
            borrow_fees=result.borrow_fee,
        )

    def reconcile(
        self, view: BrokerView, account: Account, last: Check | None, orders: list[BrokerOrder]
    ) -> Reconciliation:
        """Set the book, with `orders` filled, against the account. `last` is already carried."""
        today, book = date.fromisoformat(self.day), self.holdings(orders)
        since = last.activities_from if last else today - POSTING_DELAY
        activities = view.activities(since)
        # With no earlier check, all that is known is that the account has the book's cash.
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
        entries, (_, columns, ratios, _) = list(self.inputs.entries), self.inputs.days.actions
        for symbol, shares, cash, code in found.changes:
            # Entries are booked before the day's splits.
            split = ratios[columns == self.inputs.symbols.index(symbol)].prod() if shares else 1
            entries.append(Adjustment(symbol, float(shares / split), cash, code))
        notes = [*self.inputs.notes, *(Note("account", "", {"text": x}) for x in found.warnings)]
        return replace(self, inputs=replace(self.inputs, entries=entries, notes=notes))

    def rebalance(self, view: BrokerView, check: Check) -> Rebalance:
        state, orders, trades = self.result.state, self.result.orders, []
        left = state.cash
        for column, quantity, held, price, rate, limit in zip(
            *(values.tolist() for values in (orders[2:] if orders else ())), strict=True
        ):
            symbol, left = state.symbols[column], left - (quantity + abs(quantity) * rate) * price
            prices = self.quote(symbol), self.quote(symbol) * (1 + rate)
            limit = limit if isfinite(limit) else None
            trades.append(Trade(symbol, view.tickers[symbol], quantity, held, *prices, limit))
        terms = self.inputs.terms
        return Rebalance(
            self.day,
            trades,
            cash=state.cash,
            nav=state.nav,
            min_cash=max(terms.limits.min_cash, 0),
            planned_cash=left,
            whole_shares=terms.whole_shares,
            broker=view.broker,
            check=check,
            read_account=view.account,
        )

    def filled(self, orders: list[BrokerOrder], notes: list[Note]) -> Inputs:
        """The inputs with the broker's answer in them, ready to book and to replay."""
        held, fills = self.result.state.positions, []
        for symbol, shares in shares_traded(orders).items():
            if shares:
                own = [order for order in orders if order.symbol == symbol]
                price = sum(order.value for order in own) / shares
                # An exit leaves nothing behind, whatever the ninth decimal says.
                shares = -held[symbol] if same_shares(-shares, held.get(symbol, 0)) else shares
                fills.append(Fill(symbol, shares, price, sum(order.commission for order in own)))
        notes = [*self.inputs.notes, *notes]
        return replace(self.inputs, fills=fills, unfilled=unfilled(orders), notes=notes)


def propose_today(runner: Runner, source: Source, day: str, account: Account) -> Proposal:
    """Today's proposal. A new book is seeded from the cash that the account is free to spend."""
    if source.state:
        return Proposal.served(runner, source, day)
    wanted, cash = runner.seed, account.cash - account.short_proceeds
    if cash <= 0:
        raise TarebookError(f"Account {account.number} has no cash in US dollars to seed a book.")
    runner.seed = min(wanted, cash)
    proposal = Proposal.served(runner, source, day)
    if cash < wanted:
        text = f"The seed is ${cash:,.2f}, all of the account's cash, and not ${wanted:,.2f}."
        proposal.inputs.notes.append(Note("seed", "", {"text": text}))
    return proposal
