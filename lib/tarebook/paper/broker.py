"""All that paper trading asks of a broker."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Protocol

from tarebook.errors import TarebookError
from tarebook.paper.order_states import Ticket, Update

# What tells our orders from others in the same account.
ID_PREFIX = "tarebook-"
# Together longer than the minute over which a rate limit is counted.
RETRY_SECONDS = (1, 2, 4, 8, 16, 32, 0)


class BrokerError(TarebookError):
    """The broker gave no usable answer, so a request may or may not have taken effect."""


class Refused(BrokerError):
    """The broker understood a request, and certainly did not carry it out."""


class Account(NamedTuple):
    number: str
    cash: float
    positions: dict[str, float]
    blocked: bool = False


class Broker(Protocol):
    """No method may reach an account that is not paper."""

    def account(self, symbols: Iterable[str] = ()) -> Account:
        """Positions in `symbols` are spelled as they are there, and others the broker's way."""

    def is_open(self) -> bool:
        """Whether a DAY order sent now would trade today."""

    def share_step(self, symbol: str) -> float:
        """The finest quantity that trades: 1 for whole shares, or 0 if the symbol cannot trade."""

    def orders(self, since: datetime | None = None) -> list[Update]:
        """Every order sent after `since`, or else every open one."""

    def find(self, client_id: str) -> Update | None: ...

    def submit(self, ticket: Ticket) -> Update:
        """Send a DAY order, once. The broker must refuse an id that it has seen."""

    def cancel(self, order: Update) -> None:
        """Ask only: the order may still fill, or have ended already."""
