"""An order's life at a broker: which state may follow which, and what each update adds."""

from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

from tarebook.errors import TarebookError

# Brokers report shares to nine decimals, and round after a split.
SHARE_TOLERANCE = 1e-6


class State(StrEnum):
    INTENDED = "intended"  # Stored, and certainly not sent.
    SENT = "sent"  # It may or may not have reached the broker.
    OPEN = "open"
    FILLED = "filled"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    REJECTED = "rejected"
    DROPPED = "dropped"  # It never reached the broker, and now never will.


_ENDINGS = {State.FILLED, State.CANCELLED, State.EXPIRED, State.REJECTED}
FINAL = {*_ENDINGS, State.DROPPED}
NEXT = {
    State.INTENDED: {State.SENT, State.DROPPED},
    State.SENT: {State.OPEN, *FINAL},
    State.OPEN: {State.OPEN, *_ENDINGS},
}

# The codes that the journal stores for what is unusual about an order, and their words.
REASONS = {
    "too_small": "under the broker's minimum",
    "cut": "cut, as the orders before it freed too little",
    "not_listed": "the broker does not trade it",
    "no_borrow": "it cannot be sold short at this broker today",
    "other_side": "the account still holds the other side",
    "halted": "halted",
    "too_late": "too late in the day",
    "simulated": "filled at its quote, since the account never received these shares",
    "recovered": "found at the broker, and missing from the journal",
    "estimated": "read from the account's shares and cash, since the broker has forgotten it",
}


class IllegalTransition(TarebookError):
    """An order did what no order can, so nothing more about it may be believed."""


class BrokerOrder(NamedTuple):
    """An order of ours, as the journal keeps it.

    `quantity` and `filled` are negative to sell, and `value` is `filled` at the prices paid.
    `quote` is the price at which it was sized. `reason` is a key of REASONS, and `note` is the
    broker's own words.
    """

    client_id: str
    symbol: str
    quantity: float
    quote: float
    limit: float | None = None
    state: State = State.INTENDED
    filled: float = 0.0
    value: float = 0.0
    note: str = ""
    reason: str = ""
    commission: float = 0.0

    @property
    def why(self) -> str:
        return "; ".join(filter(None, [REASONS.get(self.reason), self.note]))

    def filled_at_quote(self) -> "BrokerOrder":
        return self._replace(
            state=State.FILLED, filled=self.quantity, value=self.quantity * self.quote
        )

    def __str__(self) -> str:
        side = "sell" if self.quantity < 0 else "buy "
        price = f"limit {self.limit:g}" if self.limit else "market"
        line = f"{side} {abs(self.quantity):>12,.4f} {self.symbol:<6} {price}: {self.state}"
        if self.filled:
            line += f" {abs(self.filled):,.4f} at {self.value / self.filled:,.4f}"
        if self.commission:
            line += f", commission ${self.commission:,.2f}"
        return f"{line} ({self.why})" if self.why else line


class Update(NamedTuple):
    """An order as the broker reports it. `filled` is a running total, and negative for a sale.

    An `average_price` or `quantity` of 0 means that the broker has not said.
    """

    client_id: str
    symbol: str
    state: State
    filled: float
    average_price: float
    broker_id: str = ""
    commission: float = 0.0
    quantity: float = 0.0


def same_shares(shares: float, others: float) -> bool:
    return abs(shares - others) <= SHARE_TOLERANCE


def shares_traded(orders: list[BrokerOrder]) -> defaultdict[str, float]:
    traded = defaultdict[str, float](float)
    for order in orders:
        traded[order.symbol] += order.filled
    return traded


def cash_traded(orders: list[BrokerOrder]) -> float:
    return -sum(order.value + order.commission for order in orders)


def move(order: BrokerOrder, state: State, reason: str = "") -> BrokerOrder:
    if state not in NEXT.get(order.state, ()):
        raise IllegalTransition(f"Order {order.client_id} cannot go from {order.state} to {state}.")
    return order._replace(state=state, reason=reason or order.reason)


def apply_update(order: BrokerOrder, update: Update) -> BrokerOrder:
    """The order after an update. One that is repeated, or older than the last, changes nothing."""
    # Each is a fraction of the order.
    share, booked = update.filled / order.quantity, order.filled / order.quantity
    nothing_new = share == booked and order.state in _ENDINGS
    if update.state == State.OPEN and (share < booked or nothing_new):
        return order
    complete = same_shares(update.filled, order.quantity)
    if share < booked or not (complete or (share < 1 and update.state != State.FILLED)):
        raise IllegalTransition(
            f"Order {order.client_id} for {order.quantity:g} had filled {order.filled:g}, "
            f"and cannot now be {update.state} with {update.filled:g}."
        )
    if update.filled and not update.average_price > 0:
        # The price can come after the quantity, and a fill is never booked as free.
        return order
    # An order that has ended may still have its price or commission corrected.
    if not nothing_new:
        order = move(order, State.FILLED if complete and update.state in FINAL else update.state)
    value = update.filled * update.average_price
    return order._replace(filled=update.filled, value=value, commission=update.commission)
