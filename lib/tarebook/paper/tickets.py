"""Put the step's orders in a form that a broker takes, and its fills in the step's."""

from datetime import datetime
from functools import cached_property
from math import ceil, floor

import numpy as np
from pydantic import BaseModel

from tarebook.paper.broker import ID_PREFIX, Account, Broker
from tarebook.paper.order_states import SHARE_TOLERANCE, State, Ticket
from tarebook.shadow import records
from tarebook.shadow.cycle import advance, in_order
from tarebook.shadow.old_step.gate import Context, evaluate
from tarebook.shadow.old_step.orders import SHARE_ROUNDING, Order, Orders
from tarebook.shadow.old_step.sizing import CASH_SHORT

MIN_ORDER_USD = 1.0
# A buy's limit is this far above the ask, so that its greatest cost is known before it is sent.
COLLAR = 0.005
TOO_SMALL, CUT = "under the broker's minimum", "cut to what the sells raised"


class Day(BaseModel):
    """One run's book and inputs. All that follows from them is the same in every process."""

    before: records.State | None
    inputs: records.Inputs
    closes_at: datetime
    snapshot: str | None

    @cached_property
    def orders(self) -> list[Order]:
        """What the step sized and the gate passed."""
        return advance(self.before, self.inputs).orders

    @property
    def cuts(self) -> list[str]:
        """What sizing and the gate held back, but for the routine room made for costs."""
        cuts = advance(self.before, self.inputs).cuts
        return [
            f"{x}: {shares:+,.4f} shares cut, {why}."
            for x, shares, why in cuts
            if why != CASH_SHORT
        ]

    @cached_property
    def symbols(self) -> set[str]:
        return {order.symbol for order in self.orders}

    @cached_property
    def held(self) -> records.State:
        """The book after the day's splits, and before its trades."""
        return advance(self.before, self.inputs.model_copy(update={"rebalance": ""})).state

    def sells(self, broker: Broker, account: Account) -> list[Ticket]:
        held, tickets = account.positions, []
        for order in (order for order in self.orders if order.quantity < 0):
            limit = order.limit and _to_tick(order.limit, up=True)
            ticket = self._ticket(broker, order.symbol, order.quantity, limit)
            # The broker rounds a split in its own way, and would read a hair more as a short sale.
            if abs(order.quantity + held.get(order.symbol, np.inf)) <= SHARE_TOLERANCE:
                ticket = ticket._replace(quantity=-held[order.symbol])
            tickets.append(ticket)
        return tickets

    def buys(self, broker: Broker, account: Account, sells: list[Ticket]) -> list[Ticket]:
        """Gate the buys again: at their limits, on the book as the sells have really left it."""
        inputs, orders = self.inputs, [order for order in self.orders if order.quantity > 0]
        sold = self.filled(sells)
        result = advance(self.before, sold)
        book = result.state
        short = bool(sold.unfilled) or account.cash < book.cash - MIN_ORDER_USD
        column = np.array([inputs.symbols.index(order.symbol) for order in orders], int)
        price = np.array(inputs.price)
        most = price[column] * (1 + np.array(inputs.cost_rate)[column] + COLLAR)
        limits = [_to_tick(min(x.limit or at, at)) for x, at in zip(orders, most, strict=True)]
        wanted = np.array([order.quantity for order in orders])
        shares = in_order(inputs.symbols, book.positions)
        nav = book.cash + float(shares.dot(price))
        # A cent short, as the broker's own figure is rounded.
        cash = min(book.cash, account.cash) - 0.01
        passed, _ = evaluate(
            Orders(column, wanted, np.array(limits), np.zeros(len(orders))),
            Context(inputs.account, cash, nav, shares, price, not book.has_traded),
            result.terms.limits,
            result.terms.universe,
        )
        allowed = np.bincount(passed.column, passed.quantity, len(price))[column].tolist()
        tickets = []
        for order, left, limit in zip(orders, allowed, limits, strict=True):
            note = CUT if short and left < order.quantity else ""
            tickets.append(self._ticket(broker, order.symbol, left, limit, note))
        return tickets

    def filled(self, tickets: list[Ticket]) -> records.Inputs:
        """The inputs with the broker's answer in them, ready to book and to replay."""
        held, fills, unfilled = self.held.positions, [], []
        for _, symbol, _, _, _, state, filled, value, note in tickets:
            if filled:
                # An exit leaves nothing behind, whatever the ninth decimal says.
                gone = abs(held.get(symbol, np.inf) + filled) <= SHARE_TOLERANCE
                fills.append(
                    records.Fill(symbol, -held[symbol] if gone else filled, value / filled)
                )
            if note == CUT or (state != State.FILLED and note != TOO_SMALL):
                unfilled.append(symbol)
        return self.inputs.model_copy(update={"broker_fills": fills, "unfilled": unfilled})

    def _ticket(
        self, broker: Broker, symbol: str, shares: float, limit: float | None, note: str = ""
    ) -> Ticket:
        inputs = self.inputs
        quote, step = inputs.price[inputs.symbols.index(symbol)], broker.share_step(symbol)
        client_id = f"{ID_PREFIX}{inputs.day}-{symbol}"
        ticket = Ticket(client_id, symbol, shares, quote, limit, note=note)
        if not step:
            return ticket._replace(state=State.DROPPED, note="the broker does not trade it")
        step = 1.0 if inputs.whole_shares else step
        lots = floor((abs(shares) + SHARE_ROUNDING / 2) / step)
        ticket = ticket._replace(quantity=round(lots * step, 9) * (1 if shares > 0 else -1))
        if round(lots * step * quote, 6) < MIN_ORDER_USD:
            return ticket._replace(state=State.DROPPED, note=note or TOO_SMALL)
        return ticket


def _to_tick(price: float, *, up: bool = False) -> float:
    """Limits are in cents, or in hundredths of a cent under a dollar."""
    ticks = 100 if price >= 1 else 10_000
    return (ceil if up else floor)(round(price * ticks, 6)) / ticks
