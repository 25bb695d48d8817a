"""An order's life at a real broker: which state may follow which, and what each update adds."""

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


class IllegalTransition(TarebookError):
    """An order did what no order can, so nothing more about it may be believed."""


class Ticket(NamedTuple):
    """`quantity` and `filled` are negative to sell. `value` is `filled` at the prices paid.

    `quote` is the price at which the order was sized.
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


class Update(NamedTuple):
    """An order as the broker reports it. `filled` is a signed running total."""

    client_id: str
    symbol: str
    state: State
    filled: float
    average_price: float
    broker_id: str = ""


def move(ticket: Ticket, state: State, note: str = "") -> Ticket:
    if state not in NEXT.get(ticket.state, ()):
        raise IllegalTransition(
            f"Order {ticket.client_id} cannot go from {ticket.state} to {state}."
        )
    return ticket._replace(state=state, note=note or ticket.note)


def advance(ticket: Ticket, update: Update) -> Ticket:
    """The ticket after an update. One that is repeated or overtaken changes nothing."""
    share, booked = update.filled / ticket.quantity, ticket.filled / ticket.quantity
    overtaken = update.state == State.OPEN and (
        share < booked or (share == booked and ticket.state in _ENDINGS)
    )
    if overtaken or (update.state, update.filled) == (ticket.state, ticket.filled):
        return ticket
    complete = abs(update.filled - ticket.quantity) <= SHARE_TOLERANCE
    if not (share >= booked and (complete or (share < 1 and update.state != State.FILLED))):
        raise IllegalTransition(
            f"Order {ticket.client_id} for {ticket.quantity:g} had filled {ticket.filled:g}, "
            f"and cannot now be {update.state} with {update.filled:g}."
        )
    if update.filled and not update.average_price > 0:
        # The price can trail the quantity, and a fill is never booked as free.
        return ticket
    value = update.filled * update.average_price
    return move(ticket, update.state)._replace(filled=update.filled, value=value)
