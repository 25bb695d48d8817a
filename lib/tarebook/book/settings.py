"""How a run trades. A Python call, a spec and a stored day all carry these settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tarebook.book.costs import CostBps
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.book.terms import Limits
from tarebook.calendar import SCHEDULES, DateLike, as_day
from tarebook.errors import TarebookError
from tarebook.market.market import Market

DEFAULT_SCHEDULE = "month"
DEFAULT_VOLUME_CAP = 0.10
# Room for weights that were rounded, or summed in single precision.
WEIGHT_TOLERANCE = 1e-6
CASH = "cash"
EXPIRE, RETRY = "expire", "retry"
_CHOICES = {"fill": ("close", "open"), "no_price": (EXPIRE, RETRY), "whole_shares": (False, True)}
# The least and the most that each number may be, and what it is.
_RANGES = {
    "seed": (1e-9, 1e18, "the starting cash, above 0"),
    "volume_cap": (1e-9, 1, "a fraction of volume above 0 and up to 1, or None"),
    "min_trade": (0, inf, "a number of dollars from 0"),
    "borrow_rate": (0, 1, "a fraction a year from 0 to 1: write 0.01 for 1%"),
    "margin_spread": (0, 0.25, "a fraction a year from 0 to 0.25: write 0.01 for 1%"),
    "maintenance_margin": (0, 1, "a fraction of gross exposure from 0 to 1"),
}


@dataclass(frozen=True)
class Settings:
    """A run's schedule, costs and limits. docs/backtests.md explains each field.

    With no `every`, a table trades on its own dates and any other rule monthly. With no
    `cost_bps`, costs follow liquidity.
    """

    every: str | Sequence[DateLike] | np.ndarray | None = None
    cost_bps: CostBps | None = None
    start: DateLike | None = None
    end: DateLike | None = None
    fill: str = "close"
    seed: float = DEFAULT_SEED
    whole_shares: bool = False
    volume_cap: float | None = DEFAULT_VOLUME_CAP
    min_trade: float = 0.0
    no_price: str = EXPIRE
    limits: Limits = field(default_factory=Limits)
    borrow_rate: float = 0.005
    margin_spread: float = 0.015
    maintenance_margin: float = 0.25
    benchmark: str | Mapping[str, float] | None = None
    watch: Sequence[str] = ()

    def __post_init__(self) -> None:
        every = self.every
        is_dates = isinstance(every, Iterable) and not isinstance(every, str)
        if not (is_dates or every in (None, *SCHEDULES)):
            raise TarebookError(f"every={every!r} is not one of {', '.join(SCHEDULES)}, or dates.")
        if not isinstance(self.limits, Limits):
            raise TarebookError(f'limits is {self.limits}. Name each: {{"max_position": 0.25}}.')
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise TarebookError(
                    f"{name}={value!r} is not one of {', '.join(map(str, choices))}."
                )
        for name, (least, most, meaning) in _RANGES.items():
            value = getattr(self, name)
            if not (_is_between(value, least, most) or (value is None and name == "volume_cap")):
                raise TarebookError(f"{name} is {value!r}, and must be {meaning}.")
        if self.maintenance_margin * self.limits.bounds.max_gross > 1:
            raise TarebookError(
                f"A book at max_gross={self.limits.max_gross:g} is already below its "
                f"maintenance_margin of {self.maintenance_margin:g}. Lower one of them."
            )
        mix = self.benchmark
        if not (mix is None or isinstance(mix, str) or _is_a_mix(mix)):
            raise TarebookError(
                'benchmark is a symbol of the market, "cash", or weights above 0 that total at '
                'most 1, such as {"SPY": 0.6, "AGG": 0.4}. To judge a run against a series of '
                "returns, pass the series to tb.judge."
            )
        watch = [self.watch] if isinstance(self.watch, str) else self.watch or ()
        if not (isinstance(watch, Iterable) and all(isinstance(name, str) for name in watch)):
            raise TarebookError(f'watch is {watch!r}. Give symbols, as in ["SPY"].')
        object.__setattr__(self, "watch", tuple(watch))

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """Settings from a user's keywords, in which `limits` may be a mapping."""
        limits = keywords.get("limits") or {}
        if isinstance(limits, Mapping):
            _refuse_unknown(limits, Limits, "limit")
            limits = Limits(**limits)
        _refuse_unknown(keywords, cls, "setting (a rule's own go in params={...})")
        return cls(**{**keywords, "limits": limits})

    @property
    def schedule(self) -> str | None:
        """The schedule's name, or None if it is a list of dates."""
        every = DEFAULT_SCHEDULE if self.every is None else self.every
        return every if isinstance(every, str) else None

    @property
    def benchmark_weights(self) -> dict[str, float]:
        """Empty for cash, and for the default of equal weight."""
        if isinstance(self.benchmark, str):
            return {} if self.benchmark == CASH else {self.benchmark: 1.0}
        return dict(self.benchmark or {})

    @property
    def benchmark_name(self) -> str:
        if self.benchmark is None or isinstance(self.benchmark, str):
            return self.benchmark or "equal weight"
        return " + ".join(f"{weight:.0%} {name}" for name, weight in self.benchmark.items())

    def scheduled_rows(self, market: Market) -> np.ndarray:
        """The market's rows on which the schedule fills. A closed date means the next day."""
        every: Any = self.every
        if self.schedule:
            days = market.calendar.rebalance_days(self.schedule)
        elif isinstance(every, np.ndarray | pd.DatetimeIndex) and every.dtype.kind == "M":
            days = pd.DatetimeIndex(every).tz_localize(None).to_numpy("datetime64[D]")
        else:
            days = np.array([as_day(day) for day in every], "datetime64[D]")
        days = days[(days >= market.dates[0]) & (days <= market.dates[-1])]
        rows = market.dates.searchsorted(days)
        return rows if self.schedule else np.unique(rows)


def _is_between(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most


def _is_a_mix(weights: Any) -> bool:
    return (
        isinstance(weights, Mapping)
        and all(_is_between(weight, 1e-9, 1) for weight in weights.values())
        and 0 < sum(weights.values()) <= 1 + WEIGHT_TOLERANCE
    )


def _refuse_unknown(given: Mapping[str, Any], kind: type, what: str) -> None:
    known = [entry.name for entry in fields(kind)]
    for name in given:
        if name not in known:
            raise TarebookError(f"{name!r} is not a {what}. Choose from {', '.join(known)}.")
