"""All that paper trading asks of a broker."""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from time import sleep
from typing import NamedTuple, Protocol, TypeVar

from tarebook.book.terms import PAPER_PREFIXES
from tarebook.data.costs.quotes import QuoteSource
from tarebook.errors import TarebookError
from tarebook.market.symbols import spelling
from tarebook.paper.order_states import BrokerOrder, Update
from tarebook.shadow.day import DIVIDEND, FEE, INTEREST
from tarebook.workspace.events import Events

# What tells our orders from others in the same account.
ID_PREFIX = "tarebook-"
# The waits between tries. Together they outlast the minute over which a rate limit is counted.
RETRY_SECONDS = (1, 2, 4, 8, 16, 32)
TRANSFER = "transfer"
ACTIVITY_KINDS = (FEE, INTEREST, DIVIDEND, TRANSFER)
# What follows a ticker that the broker still uses after a rename.
OLD_TICKER = " (old ticker)"

Answer = TypeVar("Answer")


class BrokerError(TarebookError):
    """The broker gave no usable answer, so a request may or may not have taken effect."""


class Refused(BrokerError):
    """The broker understood a request, and certainly did not carry it out."""


class Account(NamedTuple):
    """An account in dollars. A short position is negative.

    `short_proceeds` is the part of `cash` that came from short sales, and is not free to spend.
    """

    number: str
    cash: float
    positions: dict[str, float]
    blocked: bool = False
    short_proceeds: float = 0.0
    buying_power: float | None = None


class AccountActivity(NamedTuple):
    """Cash that moved without a trade. `kind` is one of ACTIVITY_KINDS."""

    id: str
    date: str
    kind: str
    cash: float
    symbol: str = ""


class Broker(Protocol):
    """A paper account. No method may reach an account that is not paper.

    The first seven methods are required, and the rest have defaults. For example:

        class Mine(Broker):
            def account(self, symbols=()):
                return Account("PA1", 100_000.0, {})
            ...
    """

    def account(self, symbols: Iterable[str] = ()) -> Account:
        """Positions in `symbols` are spelled as they are there, and others the broker's way."""

    def is_open(self) -> bool:
        """Whether a DAY order sent now would trade today."""

    def share_step(self, symbol: str) -> float:
        """The finest quantity that trades: 1 for whole shares, or 0 if the symbol cannot trade."""

    def orders(self, since: datetime | None = None) -> list[Update]:
        """Every order sent after `since`, or else every open one."""

    def find(self, client_id: str) -> Update | None:
        """The order with this id, if the broker knows of it."""

    def submit(self, order: BrokerOrder, /) -> Update:
        """Send a DAY order, once. An id that the broker has seen must be refused."""

    def cancel(self, order: Update) -> None:
        """Ask only: the order may still fill, or have ended already."""

    def forgets_orders(self) -> bool:
        """Whether `find` can miss an order that traded. The account's shares then decide."""
        return False

    def activities(self, since: date) -> list[AccountActivity] | None:
        """What moved cash from `since` on, or None if the broker has no such list."""
        return []

    def can_short(self, symbol: str) -> bool:
        """Whether the account may sell short, and the symbol can be borrowed."""
        return False

    def quote_source(self) -> QuoteSource | None:
        """A function from symbols to the broker's own live quotes, if it has any."""
        return None

    def tick(self, price: float) -> float:
        """The step of a limit near `price`."""
        return 0.01 if price >= 1 else 0.0001

    def min_order_usd(self) -> float:
        """The smallest order, unless it closes a position."""
        return 1.0

    def max_commission(self, shares: float) -> float:
        """The most that an order for so many shares is charged."""
        return 0.0

    def now(self) -> datetime | None:
        """The broker's time, to check this machine's against."""
        return None

    def close(self) -> None:
        """Give up the connection."""
        return


class BrokerView:
    """A broker, read in the book's own names. A renamed symbol keeps its old name in the book."""

    def __init__(self, broker: Broker, events: Events, symbols: list[str]) -> None:
        self.broker, self.tickers = broker, {name: events.ticker(name) for name in symbols}
        self._names = {spelling(ticker): name for name, ticker in self.tickers.items()}

    def name(self, ticker: str) -> str:
        """The book's name for one of the broker's tickers."""
        unknown = ticker + OLD_TICKER if ticker in self.tickers else ticker
        return self._names.get(spelling(ticker), unknown)

    def account(self) -> Account:
        account = self.broker.account([*self.tickers, *self.tickers.values()])
        if not account.number.startswith(PAPER_PREFIXES):
            raise TarebookError(f"{account.number} is not a paper account. No order was sent.")
        return account._replace(positions={self.name(x): n for x, n in account.positions.items()})

    def activities(self, since: date) -> list[AccountActivity] | None:
        found = self.broker.activities(since)
        return found and [x._replace(symbol=self.name(x.symbol)) for x in found]

    def our_orders(self, since: str) -> dict[str, list[Update]]:
        """The orders that have our ids, by the date in the id."""
        found: dict[str, list[Update]] = {}
        for update in self.broker.orders(midnight(since)):
            if update.client_id.startswith(ID_PREFIX):
                day = update.client_id.removeprefix(ID_PREFIX)[:10]
                found.setdefault(day, []).append(update._replace(symbol=self.name(update.symbol)))
        return found


def with_defaults(broker: Broker) -> Broker:
    """The broker, with the default for each method that it lacks. It need not be a subclass."""
    names = [name for name in vars(Broker) if not name.startswith("_") and hasattr(broker, name)]
    completed = type("Completed", (Broker,), {})()
    vars(completed).update({name: getattr(broker, name) for name in names})
    return completed


def midnight(day: str) -> datetime:
    return datetime.fromisoformat(day).replace(tzinfo=UTC)


def retrying(request: Callable[[], Answer], waits: Iterable[float]) -> Answer:
    """Make a request that is safe to repeat, until it gets an answer or the waits run out."""
    for wait in waits:
        try:
            return request()
        except Refused:
            raise
        except BrokerError:
            sleep(wait)
    return request()
