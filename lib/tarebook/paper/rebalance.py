"""Turn the orders that passed the gate into orders that a broker takes, a stage at a time.

Holdings are reduced first, then shorts are opened, then buys are made. So an order that crosses
zero goes in two parts, and each stage adds only as much as the earlier ones made room for.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import ceil, copysign, floor, inf
from typing import NamedTuple

from tarebook.book.orders import SHARE_ROUNDING, closing_part
from tarebook.paper.broker import ID_PREFIX, Account, Broker
from tarebook.paper.order_states import BrokerOrder, State, same_shares
from tarebook.paper.reconcile import CASH_TOLERANCE_USD, Check

# A buy's limit is this far above the ask, so that its greatest cost is known before it is sent.
COLLAR = 0.005
# Alpaca holds this much more than a short sale's value against buying power.
SHORT_RESERVE = 0.03
BUY, SELL = 1, -1


class Trade(NamedTuple):
    """What the gate passed for one symbol, of which the book has `held`. `limit` is the rule's."""

    symbol: str
    ticker: str
    quantity: float
    held: float
    quote: float
    ask: float
    limit: float | None

    @property
    def closing(self) -> float:
        return closing_part(self.quantity, self.held)

    @property
    def opening(self) -> float:
        return self.quantity - self.closing


Stage = Callable[[list[BrokerOrder]], list[BrokerOrder]]


@dataclass(frozen=True)
class Rebalance:
    """`cash` and `nav` are the book's before any trade, and `min_cash` is a fraction of NAV.

    `planned_cash` is what the trades would leave if all filled. On margin it is negative.
    """

    date: str
    trades: list[Trade]
    cash: float
    nav: float
    min_cash: float
    planned_cash: float
    whole_shares: bool
    broker: Broker
    check: Check
    read_account: Callable[[], Account]

    def stages(self) -> Iterator[Stage]:
        """Each takes the day's orders so far and gives more, always under the same ids."""
        for stage in (self._reduce, partial(self._add, SELL), partial(self._add, BUY)):
            yield from (stage, self._in_parts)

    def _reduce(self, _done: list[BrokerOrder]) -> list[BrokerOrder]:
        trades, orders = [trade for trade in self.trades if trade.closing], []
        positions = self.read_account().positions if trades else {}
        for trade in trades:
            shares, there = trade.closing, positions.get(trade.symbol, 0.0)
            lacking = self.check.unapplied.get(trade.symbol, 0.0)
            if lacking * trade.held > 0:
                # The shares that the account really has go first.
                real = trade.held - lacking if abs(lacking) < abs(trade.held) else 0.0
                shares = closing_part(shares, real)
                reached = trade.closing * ((trade.limit or trade.quote) - trade.quote) >= 0
                if reached and not same_shares(shares, trade.closing):
                    rest = (trade.symbol, trade.closing - shares, trade.quote)
                    orders.append(BrokerOrder(self._id(trade, "book"), *rest, reason="simulated"))
            if not same_shares(shares, 0) or not lacking:
                # The broker rounds a split in its own way, and a hair more would cross zero.
                shares = -there if there and same_shares(shares, -there) else shares
                orders.append(self._order(trade, shares, self._limit(trade, trade.limit)))
        return orders

    def _add(self, side: int, done: list[BrokerOrder]) -> list[BrokerOrder]:
        trades = [trade for trade in self.trades if trade.opening * side > 0]
        if not trades:
            return []
        traded, failed = shares_traded(done), unfilled(done)
        # What should have been closed on this side, and still takes up room.
        stuck = sum(
            max(abs(x.closing) - abs(traded.get(x.symbol, 0.0)), 0) * x.quote
            for x in self.trades
            if x.symbol in failed and x.closing * side < 0
        )
        limits = [self._limit(x, self._most(x) if side == BUY else x.limit) for x in trades]
        prices = limits if side == BUY else [x.quote * (1 + SHORT_RESERVE) for x in trades]
        outlay = sum(abs(x.opening) * (at or 0) for x, at in zip(trades, prices, strict=True))
        account = self.read_account()
        room = min(
            1 - stuck / sum(abs(x.opening) * x.quote for x in trades),
            inf if account.buying_power is None else account.buying_power / outlay,
        )
        paid_for, lacking = 1.0, 0.0
        if side == BUY:
            cash = self.cash + cash_traded(done)
            lacking = max(cash - account.cash - self.check.after_trades(done).unapplied_cash, 0)
            nav = self.nav + cash_traded(done) + sum(order.filled * order.quote for order in done)
            kept = self.min_cash * nav or min(self.planned_cash, 0)
            fees = sum(self.broker.max_commission(x.opening) for x in trades)
            # A cent short, as the broker's own figure is rounded.
            paid_for = (cash - lacking - kept - fees - 0.01) / outlay
        share = max(min(1, room, paid_for), 0)
        # Making room for the collar and the fees is routine, and is no reason for a catch-up.
        cut = room < min(1, paid_for) or (share < 1 and (failed or lacking > CASH_TOLERANCE_USD))
        return [
            self._opening(trade, trade.opening * share, limit, traded, "cut" if cut else "")
            for trade, limit in zip(trades, limits, strict=True)
        ]

    def _opening(
        self, trade: Trade, shares: float, limit: float | None, traded: Mapping, reason: str
    ) -> BrokerOrder:
        order = self._order(trade, shares, limit, "2" if trade.closing else "", reason, adds=True)
        there = self.check.in_account(trade.symbol, trade.held + traded.get(trade.symbol, 0.0))
        if order.state == State.DROPPED:
            return order
        if there * shares < 0 and not same_shares(there, 0):
            return order._replace(state=State.DROPPED, reason="other_side")
        if shares < 0 and not self.broker.can_short(trade.ticker):
            return order._replace(state=State.DROPPED, reason="no_borrow")
        return order

    def _in_parts(self, done: list[BrokerOrder]) -> list[BrokerOrder]:
        """A broker may refuse a limit on a fraction of a share, and still take it at the market."""
        trades, orders = {trade.symbol: trade for trade in self.trades}, []
        for order in filter(is_refused_fraction, done):
            trade, whole = trades[order.symbol], float(int(order.quantity))
            parts = [("whole", whole, order.limit), ("part", order.quantity - whole, None)]
            # A rule's own limit is never given up, so its fraction is not traded.
            for name, shares, limit in parts[:1] if trade.limit else parts:
                part = self._order(trade, shares, limit, reason=order.reason)
                orders.append(part._replace(client_id=f"{order.client_id}-{name}"))
        return orders

    def _order(
        self,
        trade: Trade,
        shares: float,
        limit: float | None,
        suffix: str = "",
        reason: str = "",
        adds: bool = False,
    ) -> BrokerOrder:
        order = BrokerOrder(self._id(trade, suffix), trade.symbol, shares, trade.quote, limit)
        step = self.broker.share_step(trade.ticker)
        if not step:
            return order._replace(state=State.DROPPED, reason="not_listed")
        exits = not adds and same_shares(trade.closing, -trade.held)
        short = shares < 0 if adds else trade.held < 0
        step = 1.0 if (self.whole_shares or short) and not exits else step
        size = round(floor((abs(shares) + SHARE_ROUNDING / 2) / step) * step, 9)
        order = order._replace(quantity=copysign(size, shares), reason=reason)
        if not size or (round(size * trade.quote, 6) < self.broker.min_order_usd() and not exits):
            return order._replace(state=State.DROPPED, reason=reason or "too_small")
        return order

    def _id(self, trade: Trade, suffix: str) -> str:
        return "-".join(filter(None, [f"{ID_PREFIX}{self.date}", trade.symbol, suffix]))

    def _most(self, trade: Trade) -> float:
        return min(trade.limit or inf, trade.ask + trade.quote * COLLAR)

    def _limit(self, trade: Trade, price: float | None) -> float | None:
        """Rounded to a tick on the side that is never worse than `price`."""
        if price is None:
            return None
        tick, rounded = self.broker.tick(price), floor if trade.quantity > 0 else ceil
        return round(rounded(round(price / tick, 6)) * tick, 9)


def is_refused_fraction(order: BrokerOrder) -> bool:
    return bool(order.state == State.REJECTED and order.limit and order.quantity % 1)


def unfilled(orders: list[BrokerOrder]) -> list[str]:
    """The symbols that did not trade as asked, and are owed a catch-up."""

    def as_asked(order: BrokerOrder) -> bool:
        if order.state == State.FILLED:
            return order.reason != "cut"
        return order.reason == "too_small" or is_refused_fraction(order)

    return sorted({order.symbol for order in orders if not as_asked(order)})


def shares_traded(orders: list[BrokerOrder]) -> dict[str, float]:
    traded: dict[str, float] = {}
    for order in orders:
        traded[order.symbol] = traded.get(order.symbol, 0.0) + order.filled
    return traded


def cash_traded(orders: list[BrokerOrder]) -> float:
    return -sum(order.value + order.commission for order in orders)
