"""What a book may do, and what the days bring to it: all that the driver is given."""

from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import NamedTuple

import numpy as np

from tarebook.book import compilable
from tarebook.errors import TarebookError
from tarebook.market.actions import Actions

# Interactive Brokers' paper accounts start with DU, and Alpaca's with PA.
PAPER_PREFIXES = ("DU", "PA")
# These limits may be up to MAX_MULTIPLE times NAV. The others are at most 1.
MULTIPLES, MAX_MULTIPLE = ("max_short", "max_gross"), 10


class Bounds(NamedTuple):
    """`Limits` as the gate reads them, with a number for each one that was not set."""

    max_position: float = inf
    max_sector: float = inf
    max_order: float = inf
    max_turnover: float = inf
    min_cash: float = -inf
    max_daily_loss: float = inf
    max_drawdown: float = inf
    max_short: float = 0.0
    max_gross: float = 1.0


@dataclass(frozen=True)
class Limits:
    """What a book may hold and trade, each relative to its NAV.

    Turnover is half of what one rebalance buys and sells. Without `max_short` and `max_gross` a
    book is long only and unlevered.

    >>> tb.backtest(rule, market, limits={"max_position": 0.1, "max_short": 1, "max_gross": 2})
    """

    max_position: float | None = None
    max_sector: float | None = None
    max_order: float | None = None
    max_turnover: float | None = None
    min_cash: float | None = None
    max_daily_loss: float | None = None
    max_drawdown: float | None = None
    max_short: float | None = None
    max_gross: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            most = MAX_MULTIPLE if name in MULTIPLES else 1
            if not (isinstance(value, Real) and 0 <= float(value) <= most):
                raise TarebookError(
                    f"The limit {name} is {value}, but must be a "
                    f"{'multiple' if most > 1 else 'fraction'} of NAV from 0 to {most}: "
                    "write 0.25 for 25%."
                )

    @property
    def given(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def bounds(self) -> Bounds:
        return Bounds(**{name: float(value) for name, value in self.given.items()})


class Terms(NamedTuple):
    """How a book trades, whatever the day.

    `sector` numbers each symbol's sector from 0. `min_trade` is in dollars. With `retry`, weights
    that found no price are tried again when there is one; otherwise they expire. `borrow_fee` is
    a day's fee on the value held short. A book is closed once its NAV is under
    `maintenance_margin` of its gross exposure. A `halted` book may only close holdings, and one
    whose account is not `paper` may not trade at all.
    """

    limits: Bounds
    sector: np.ndarray
    whole_shares: bool = False
    min_trade: float = 0.0
    retry: bool = False
    borrow_fee: float = 0.0
    maintenance_margin: float = 0.0
    halted: bool = False
    paper: bool = True


class Days(NamedTuple):
    """Consecutive days, with a row for each and a column a symbol.

    `marks` are closing prices with no holes. Orders fill at `prices`, which have none either, but
    only where `quotes` is not NaN. A limit order rests against the `bar`: the day's open, high
    and low, with NaN for unknown. `interest` is a day's return on cash, and `margin_interest` its
    cost when borrowed. The actions' rows count from the first of these days.

    `cost_rate`, `max_shares` and `members` may have one row for all the days. So may the bar's
    tables, if all three do.
    """

    dates: np.ndarray
    marks: np.ndarray
    quotes: np.ndarray
    prices: np.ndarray
    cost_rate: np.ndarray
    max_shares: np.ndarray
    members: np.ndarray
    bar: tuple[np.ndarray, np.ndarray, np.ndarray]
    actions: Actions
    interest: np.ndarray
    margin_interest: np.ndarray


@compilable
def on_day(table: np.ndarray, row: int) -> int:
    """Which of a table's rows is a day's, as one may serve for all."""
    return min(row, len(table) - 1)
