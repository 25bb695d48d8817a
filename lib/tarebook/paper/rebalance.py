"""Turn the orders that passed the gate into orders that a broker takes, a stage at a time.

Holdings are reduced first, then shorts are opened, then buys are made. So an order that crosses
zero goes in two parts, and each stage adds only as much as the earlier ones made room for.
"""

from collections.abc import Callable
from functools import partial
from math import ceil, copysign, floor, inf, isfinite
from typing import NamedTuple

from tarebook.book.orders import SHARE_ROUNDING, closing_part
from tarebook.paper.broker import ID_PREFIX, BrokerView
from tarebook.paper.order_states import BrokerOrder, State, cash_traded, same_shares, shares_traded
from tarebook.paper.proposal import Proposal
from tarebook.paper.reconcile import CASH_TOLERANCE_USD, Check

# A buy's limit is this far above the ask, so that its greatest cost is known before it is sent.
COLLAR = 0.005
# Alpaca holds this much more than a short sale's value against buying power.
SHORT_RESERVE = 0.03
BUY, SELL = 1, -1


class Trade(NamedTuple):
    """What the gate passed for one symbol, of which the book has `held`. `limit` is the rule's."""

    symbol: str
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


class Rebalance:
    """`check` is how the account stood to the book before any trade.

    In a `dry_run` the account sets no bound, as it does not show what the sells would free.
    """

    def __init__(
        self, proposal: Proposal, check: Check, view: BrokerView, dry_run: bool = False
    ) -> None:
        self.proposal, self.check, self.view, self.dry_run = proposal, check, view, dry_run
        self.book, self.broker = proposal.result.state, view.broker
        # The cash that would be left if all filled. On margin it is negative.
        self.trades, self.planned_cash = list[Trade](), self.book.cash
        passed = proposal.result.orders
        for column, quantity, held, price, rate, limit in zip(
            *(values.tolist() for values in (passed[2:] if passed else ())), strict=True
        ):
            symbol, limit = self.book.symbols[column], limit if isfinite(limit) else None
            quote = proposal.quote(symbol)
            self.trades.append(Trade(symbol, quantity, held, quote, quote * (1 + rate), limit))
            self.planned_cash -= (quantity + abs(quantity) * rate) * price

    def carry_out(
        self, done: list[BrokerOrder], send: Callable[[list[BrokerOrder]], list[BrokerOrder]]
    ) -> list[BrokerOrder]:
        """`send` takes new orders, and gives all of the day's once they have ended.

        A stage always makes the same ids, so an order that is in `done` is never made again.
        """
        for stage in (self._reduce, partial(self._add, SELL), partial(self._add, BUY)):
            for make in (stage, self._in_parts):
                made = {order.client_id for order in done}
                if new := [order for order in make(done) if order.client_id not in made]:
                    done = send(new)
        return done

    def _reduce(self, _done: list[BrokerOrder]) -> list[BrokerOrder]:
        trades, orders = [trade for trade in self.trades if trade.closing], []
        positions = self.view.account().positions if trades else {}
        for trade in trades:
            shares, there = trade.closing, positions.get(trade.symbol, 0.0)
            lacking = self.check.unapplied.get(trade.symbol, 0.0)
            if lacking * trade.held > 0:
                # Shares that the account has go first. Any more are closed in the book alone.
                real = trade.held - lacking if abs(lacking) < abs(trade.held) else 0.0
                shares = closing_part(shares, real)
                reached = trade.closing * ((trade.limit or trade.quote) - trade.quote) >= 0
                if reached and not same_shares(shares, trade.closing):
                    rest = (trade.symbol, trade.closing - shares, trade.quote)
                    orders.append(BrokerOrder(f"{self._id(trade)}-book", *rest, reason="simulated"))
            if not same_shares(shares, 0) or not lacking:
                # The broker rounds a split in its own way, and a hair more would cross zero.
                shares = -there if there and same_shares(shares, -there) else shares
                orders.append(self._order(trade, shares, self._limit(trade, trade.limit)))
        return orders

    def _add(self, side: int, done: list[BrokerOrder]) -> list[BrokerOrder]:
        trades = [trade for trade in self.trades if trade.opening * side > 0]
        if not trades:
            return []
        traded, failed, account = shares_traded(done), unfilled(done), self.view.account()
        if self.dry_run:
            account = account._replace(cash=inf, buying_power=None)
        # What should have been closed on this side, and still takes up room.
        stuck = sum(
            max(abs(x.closing) - abs(traded[x.symbol]), 0) * x.quote
            for x in self.trades
            if x.symbol in failed and x.closing * side < 0
        )
        limits = [self._limit(x, self._most(x) if side == BUY else x.limit) for x in trades]
        prices = limits if side == BUY else [x.quote * (1 + SHORT_RESERVE) for x in trades]
        outlay = sum(abs(x.opening) * (at or 0) for x, at in zip(trades, prices, strict=True))
        # `room`, `paid_for` and `share` are fractions of the trades.
        room = min(
            1 - stuck / sum(abs(x.opening) * x.quote for x in trades),
            inf if account.buying_power is None else account.buying_power / outlay,
        )
        paid_for, lacking = 1.0, 0.0
        if side == BUY:
            cash = self.book.cash + cash_traded(done)
            lacking = max(cash - account.cash - self.check.after_trades(done).unapplied_cash, 0)
            nav = self.book.nav + cash_traded(done) + sum(x.filled * x.quote for x in done)
            floor_usd = max(self.proposal.inputs.terms.limits.min_cash, 0) * nav
            kept = floor_usd or min(self.planned_cash, 0)
            fees = sum(self.broker.max_commission(x.opening) for x in trades)
            # A cent short, as the broker's own figure is rounded.
            paid_for = (cash - lacking - kept - fees - 0.01) / outlay
        share = max(min(1, room, paid_for), 0)
        # Making room for the collar and the fees is routine, and is no reason for a catch-up.
        cut = room < min(1, paid_for) or (share < 1 and (failed or lacking > CASH_TOLERANCE_USD))
        orders = []
        for trade, limit in zip(trades, limits, strict=True):
            order = self._order(trade, trade.opening * share, limit, "cut" if cut else "", True)
            if order.state != State.DROPPED and (why := self._barred(trade, traded[trade.symbol])):
                order = order._replace(state=State.DROPPED, reason=why)
            orders.append(order)
        return orders

    def _barred(self, trade: Trade, traded: float) -> str:
        """The reason why the opening part of a trade may not be sent, if there is one."""
        there = self.check.in_account(trade.symbol, trade.held + traded)
        if there * trade.opening < 0 and not same_shares(there, 0):
            return "other_side"
        if trade.opening < 0 and not self.broker.can_short(self.view.tickers[trade.symbol]):
            return "no_borrow"
        return ""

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
        self, trade: Trade, shares: float, limit: float | None, reason: str = "", adds: bool = False
    ) -> BrokerOrder:
        """An order in a size that the broker takes, or else one that is dropped."""
        client_id = self._id(trade) + ("-2" if adds and trade.closing else "")
        order = BrokerOrder(client_id, trade.symbol, shares, trade.quote, limit)
        step = self.broker.share_step(self.view.tickers[trade.symbol])
        if not step:
            return order._replace(state=State.DROPPED, reason="not_listed")
        exits = not adds and same_shares(trade.closing, -trade.held)
        short = shares < 0 if adds else trade.held < 0
        if (self.proposal.inputs.terms.whole_shares or short) and not exits:
            step = 1.0
        size = round(floor((abs(shares) + SHARE_ROUNDING / 2) / step) * step, 9)
        order = order._replace(quantity=copysign(size, shares), reason=reason)
        if not size or (round(size * trade.quote, 6) < self.broker.min_order_usd() and not exits):
            return order._replace(state=State.DROPPED, reason=reason or "too_small")
        return order

    def _id(self, trade: Trade) -> str:
        return f"{ID_PREFIX}{self.proposal.day}-{trade.symbol}"

    def _most(self, trade: Trade) -> float:
        """The most that a buy may pay for a share."""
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
