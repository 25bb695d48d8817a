"""How a run trades: its schedule, dates, costs, fills and limits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tarebook.book.costs import DEFAULT_COST_BPS, CostBps
from tarebook.book.gate import Limits
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.book.sizing import DEFAULT_VOLUME_CAP
from tarebook.calendar import DateLike, as_day
from tarebook.errors import TarebookError
from tarebook.market.market import Market

FILLS = ("close", "open")


@dataclass(frozen=True)
class Settings:
    """`every` is "day", "week", "month" or the fill dates themselves.

    `start` is the first day that may fill, by default the day after the rule's first decision.
    `volume_cap` is the share of median volume that one fill may take.
    """

    every: str | Sequence[DateLike] | np.ndarray = "month"
    cost_bps: CostBps = DEFAULT_COST_BPS
    start: DateLike | None = None
    end: DateLike | None = None
    fill: str = "close"
    seed: float = DEFAULT_SEED
    whole_shares: bool = False
    volume_cap: float | None = DEFAULT_VOLUME_CAP
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if not isinstance(self.every, Iterable):
            raise TarebookError(f'every is {self.every}. Give "day", "week", "month" or dates.')
        if not isinstance(self.limits, Limits):
            raise TarebookError(f'limits is {self.limits}. Name each: {{"max_position": 0.25}}.')
        if self.fill not in FILLS:
            raise TarebookError(f"fill={self.fill!r} is not one of {', '.join(FILLS)}.")
        if not (isinstance(self.seed, Real) and isfinite(self.seed) and float(self.seed) > 0):
            raise TarebookError(f"seed is the starting cash and must be above 0, not {self.seed}.")
        cap = self.volume_cap
        if cap is not None and not (isinstance(cap, Real) and 0 < float(cap) <= 1):
            raise TarebookError(f"volume_cap is {cap}. Give a fraction, or None.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """Settings from a user's keywords, in which `limits` may be a mapping."""
        limits = keywords.get("limits") or {}
        if isinstance(limits, Mapping):
            _refuse_unknown(limits, Limits, "limit")
            limits = Limits(**limits)
        _refuse_unknown(keywords, cls, "setting (a rule's own go in params={...})")
        return cls(**{**keywords, "limits": limits})

    def scheduled_rows(self, market: Market) -> np.ndarray:
        """The market's rows on which the schedule fills. A closed date means the next day."""
        if isinstance(self.every, str):
            days = market.calendar.rebalance_days(self.every)
        elif isinstance(self.every, np.ndarray | pd.DatetimeIndex) and self.every.dtype.kind == "M":
            days = pd.DatetimeIndex(self.every).tz_localize(None).to_numpy("datetime64[D]")
        else:
            days = np.array([as_day(day) for day in self.every], "datetime64[D]")
        days = days[(days >= market.dates[0]) & (days <= market.dates[-1])]
        return np.unique(market.dates.searchsorted(days))


def _refuse_unknown(given: Mapping[str, Any], kind: type, what: str) -> None:
    known = [entry.name for entry in fields(kind)]
    for name in given:
        if name not in known:
            raise TarebookError(f"{name!r} is not a {what}. Choose from {', '.join(known)}.")
