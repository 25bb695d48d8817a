"""What a book stores as JSON: its state between days, and everything that one run was served."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from tarebook.shadow.old_step.breakers import Breaker
from tarebook.shadow.old_step.gate import REPLAY_ACCOUNT, Limits
from tarebook.shadow.old_step.orders import Order

OPENING, SCHEDULED, CATCH_UP = "opening", "scheduled", "catch-up"


class Fill(NamedTuple):
    symbol: str
    quantity: float
    price: float
    cost: float = 0.0


class Action(NamedTuple):
    """Each share held the day before becomes `ratio` shares and `cash` dollars; 0 delists."""

    date: str
    symbol: str
    ratio: float
    cash: float


class Adjustment(NamedTuple):
    """A change of shares and cash that is no trade. `action` is what the data now says."""

    symbol: str
    shares: float
    cash: float
    reason: str
    action: Action | None = None

    def __str__(self) -> str:
        change = f"{self.shares:+,.4f} shares, {self.cash:+,.2f} cash"
        return f"{self.symbol or 'cash'} {self.reason} ({change})."


class Served(NamedTuple):
    """A live quote as it came. One with a `problem` was not traded on."""

    price: float | None
    bid: float | None = None
    ask: float | None = None
    time: str | None = None
    problem: str = ""


class Owed(NamedTuple):
    """A partial rebalance. `legs` are those in `unfilled`, and the buys that they starved."""

    due: str
    unfilled: list[str]
    legs: list[str]


class State(BaseModel):
    """A book after its last run. It is `closed` if that run's marks were official closes.

    `cost`, `timing` and `corrected` are running totals in dollars, and `open_fills` are those
    that have not yet been set against a close.
    """

    day: str
    cash: float
    nav: float
    breaker: Breaker
    positions: dict[str, float] = {}
    marks: dict[str, float] = {}
    closed: bool = True
    has_traded: bool = False
    sleeves: list[dict[str, float]] = []
    targets: dict[str, float] | None = None
    traded_on: str = ""
    owed: Owed | None = None
    suspects: list[str] = []
    cost: float = 0.0
    timing: float = 0.0
    corrected: float = 0.0
    open_fills: list[Fill] = []


class Inputs(BaseModel):
    """Lists of numbers follow `symbols`. `marks` has a row for each of `dates`.

    Those are the days since the last run, ending with today, which is an official close only
    if `closed`. `last_close` is that of the last run's day, unless the book already has it.
    """

    day: str
    seed: float
    symbols: list[str]
    dates: list[str]
    marks: list[list[float]]
    closed: bool
    last_close: list[float] | None = None
    actions: list[Action] = []
    interest: list[float] | None = None
    adjustments: list[Adjustment] = []
    # The decision. `legs` confines a partial rebalance's catch-up to what is outstanding.
    rebalance: str = ""
    due: str = ""
    targets: dict[str, float] | None = None
    orders: list[Order] | None = None
    legs: list[str] | None = None
    sleeves: list[dict[str, float]] = []
    # What can trade, and how.
    price: list[float]
    cost_rate: list[float]
    unquoted: list[str] = []
    suspects: list[str] = []
    outages: list[str] = []
    delisted: list[str] = []
    quotes: dict[str, Served] = {}
    max_shares: dict[str, float] = {}
    bar: list[list[float | None]] | None = None
    limits: Limits = Limits()
    members: list[bool] | None = None
    sector: list[int] | None = None
    whole_shares: bool = False
    # A broker's part. With no `broker_fills`, orders fill in full at `price`.
    account: str = REPLAY_ACCOUNT
    halt: str = ""
    rearm: bool = False
    pays_income: bool = True
    broker_fills: list[Fill] | None = None
    unfilled: list[str] = []
    notes: list[str] = []
    extra: dict[str, Any] = {}


class Origin(NamedTuple):
    """Where a run's decision came from, so that it can be made again."""

    spec: str
    code: str
    data: str | None = None
    source: str | None = None
    history_sha256: str | None = None
    history_first: str | None = None
    history_last: str | None = None
