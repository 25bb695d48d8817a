"""Carry out one day's proposal at the broker, and find out for certain what filled."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from tarebook import clock
from tarebook.paper import follow
from tarebook.paper.journal import OrderJournal
from tarebook.paper.order_states import BrokerOrder, State, same_shares
from tarebook.paper.proposal import BrokerView, Proposal
from tarebook.paper.reconcile import Check, Reconciliation
from tarebook.shadow.day import Note

# A DAY order that arrives after the close would trade at the next open.
LAST_ORDER_BEFORE_CLOSE = timedelta(minutes=1)
# Balances can trail the fills that changed them.
SETTLING_SECONDS = (1, 4, 10)
# How far from their quotes forgotten fills may be priced, to account for the cash.
MAX_ESTIMATE_ERROR = 0.02


@dataclass(frozen=True)
class Trading:
    """`check` is how the account stood to the book before the day's orders.

    `split_since` gives the ratio by which a symbol has split after the day.
    """

    proposal: Proposal
    check: Check
    view: BrokerView
    journal: OrderJournal
    is_active: Callable[[], bool]
    split_since: Callable[[str], float]

    def follow_sent(self) -> list[BrokerOrder]:
        """The day's orders so far, each taken to its end."""
        return self._follower.work(self.journal.orders(self.proposal.day))

    def execute(self) -> list[BrokerOrder]:
        """Safe to repeat: an order that is in the journal is followed, and never made anew."""
        orders = self.follow_sent() if self.proposal.inputs.may_trade else []
        for stage in self.proposal.rebalance(self.view, self.check).stages():
            made = {order.client_id for order in orders}
            if new := [order for order in stage(orders) if order.client_id not in made]:
                self.journal.intend(self.proposal.day, new)
                print(f"Orders to follow: {len(new)}.", file=sys.stderr)
                orders = self.follow_sent()
        return orders

    def confirm(self, orders: list[BrokerOrder]) -> tuple[list[BrokerOrder], Reconciliation | None]:
        """The orders at their final prices, and the account set against them."""
        orders = self._follower.revise(orders)
        if any(order.reason == "estimated" for order in orders):
            orders = self._price_estimates(orders)
        # A split may have come since a past day, so leave reconciling to today's run.
        if self.is_past:
            return orders, None
        return orders, reconcile_settled(self.proposal, self.view, self.check, orders)

    def remarks(self, orders: list[BrokerOrder]) -> Iterator[Note]:
        """What a person should know of how the day's orders went."""
        passed, symbols = self.proposal.result.orders, self.proposal.inputs.symbols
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

    @cached_property
    def _follower(self) -> follow.Follower:
        broker, tickers, since = self.view.broker, self.view.tickers, midnight(self.proposal.day)
        return follow.Follower(broker, self.journal, since, self._stop, self._in_account, tickers)

    @property
    def is_past(self) -> bool:
        return clock.now() >= midnight(self.proposal.day) + timedelta(days=1)

    def _stop(self) -> str:
        late = clock.now() >= self.proposal.closes_at - LAST_ORDER_BEFORE_CLOSE
        return "halted" if not self.is_active() else "too_late" if late else ""

    def _in_account(self, order: BrokerOrder) -> float:
        """What the account's shares say that an order has filled."""
        orders = self.journal.orders(self.proposal.day)
        others = [other for other in orders if other.client_id != order.client_id]
        held = self.proposal.holdings(others).positions.get(order.symbol, 0.0)
        without = self.check.after_trades(others).in_account(order.symbol, held)
        now = self.view.account().positions.get(order.symbol, 0.0)

        def likelihood(filled: float) -> tuple[bool, bool]:
            return not filled or same_shares(
                filled, order.quantity
            ), 0 < filled / order.quantity < 1

        # The broker may have applied a split since, or ignored it.
        ratios = (self.split_since(order.symbol), 1) if self.is_past else (1,)
        return max((round(now / ratio - without, 6) for ratio in ratios), key=likelihood)

    def _price_estimates(self, orders: list[BrokerOrder]) -> list[BrokerOrder]:
        """Share out among forgotten fills the cash that their quotes leave unexplained."""
        estimated = [order for order in orders if order.reason == "estimated"]
        cash = self.check.after_trades(orders).cash_in_account(self.proposal.holdings(orders).cash)
        size, paid = sum(abs(x.value) for x in estimated), cash - self.view.account().cash
        fees = sum(self.view.broker.max_commission(order.filled) for order in estimated)
        if abs(paid) <= MAX_ESTIMATE_ERROR * size + fees:
            for order in estimated:
                value = order.value + paid * abs(order.value) / size
                self.journal.record(order, order._replace(value=value))
        return self.journal.orders(self.proposal.day)


def reconcile_settled(
    proposal: Proposal, view: BrokerView, last: Check | None, orders: list[BrokerOrder]
) -> Reconciliation:
    """While it finds differences, the account is read again for a few seconds."""
    for wait in (*SETTLING_SECONDS, 0):
        found = proposal.reconcile(view, view.account(), last, orders)
        if not found.check.differences:
            break
        follow.sleep(wait)
    return found


def midnight(day: str) -> datetime:
    return datetime.fromisoformat(day).replace(tzinfo=UTC)
