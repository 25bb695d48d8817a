"""An ISO week, and what one book did in it, computed from the book's file alone."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import TarebookError
from tarebook.shadow.replay import Replay, replay
from tarebook.shadow.status import Status, read_status

NAVS = ["nav", "expected_nav", "equal_weight_nav"]
OTHER = "interest and corrections"
YEARS = range(1800, 2260)
WEEK_PATTERN = r"(\d{4})[-_ ]?[Ww](\d\d?)(?!\d)"


@dataclass(frozen=True)
class Week:
    """An ISO week, Monday to Sunday."""

    monday: date

    @classmethod
    def of(cls, day: date) -> "Week":
        return cls(day - timedelta(days=day.weekday()))

    @classmethod
    def parse(cls, text: str) -> "Week":
        with suppress(ValueError):
            if named := re.fullmatch(WEEK_PATTERN, text.strip()):
                day = date.fromisocalendar(int(named[1]), int(named[2]), 1)
            else:
                day = date.fromisoformat(text.strip())
            if day.year in YEARS:
                return cls.of(day)
        raise TarebookError(
            f"{text!r} is no week. Give an ISO week such as 2021-W23, or a day in it such as "
            "2021-06-11."
        )

    @property
    def sunday(self) -> date:
        return self.monday + timedelta(days=6)

    @property
    def first(self) -> str:
        return str(self.monday)

    @property
    def last(self) -> str:
        return str(self.sunday)

    def __contains__(self, time: str) -> bool:
        return self.first <= time[:10] <= self.last

    def __str__(self) -> str:
        return f"{self.monday:%G-W%V}"


@dataclass
class BookWeek:
    """`before` and `after` are rows of the book's closes; they are one row if the week has none.

    `sleeves` is each one's gain in dollars, and adds up to the change in NAV. `holdings` are
    those at `after`. `daily_page` names the book's page in reports/, if it has one.
    """

    status: Status
    before: pd.Series
    after: pd.Series
    sleeves: dict[str, float]
    holdings: pd.DataFrame
    fills: pd.DataFrame
    replay: Replay
    incidents: list[str]
    daily_page: str = ""

    @property
    def title(self) -> str:
        label = ", SIMULATED data" if self.status.simulated else ""
        return f"{self.status.name} ({self.status.kind}{label})"

    @property
    def has_closes(self) -> bool:
        return self.before.name != self.after.name

    @property
    def returns(self) -> pd.Series:
        return self.after[NAVS] / self.before[NAVS] - 1

    @property
    def gap(self) -> pd.Series:
        """How the dollar gap from the expected NAV moved in the week, by cause."""
        return (self.after - self.before)[self.status.causes]

    def to_dict(self) -> dict[str, Any]:
        returns = self.returns if self.has_closes else [None] * 3
        return {
            "name": self.status.name,
            "kind": self.status.kind,
            **dict(zip(("return", "expected_return", "equal_weight_return"), returns, strict=True)),
            "sleeves": self.sleeves,
            "trades": len(self.fills),
            "cost": self.fills.cost.sum(),
            "replay": {"days": self.replay.days, "differences": self.replay.differences},
            "incidents": self.incidents,
            "criteria": [criterion._asdict() for criterion in self.status.criteria],
        }


def read_week(path: Path, week: Week) -> BookWeek:
    status = read_status(path)
    seeded = pd.Series(0.0, status.closes.columns, name="the seed")
    seeded[NAVS] = status.seed
    before, after = (
        closes.iloc[-1] if len(closes) else seeded
        for closes in (status.closes[status.closes.index < week.first], status.closes[: week.last])
    )
    sleeves, held = {}, pd.Series(dtype=float)
    if before.name != after.name:
        last, (values, gains) = f"{after.name:%Y-%m-%d}", _values_and_gains(status)
        held = values.loc[last].round(2).loc[lambda x: x != 0]
        held = held.sort_values(ascending=False, kind="stable")
        held["cash"] = after.nav - held.sum()
        gains = _by_sleeve(status, values, gains)[week.first : last].sum()
        sleeves = gains.to_dict()
        if round(rest := after.nav - before.nav - gains.sum(), 2):
            sleeves[OTHER] = rest
    fills = status.fills[status.fills.date.between(week.first, week.last)]
    fills = fills.sort_values(["date", "symbol"], ignore_index=True)
    incidents = [f"{day}: {text}" for day, text in status.incidents.to_numpy() if day in week]
    replayed = replay(path, week.first, week.last)
    holdings = pd.DataFrame({"weight": held / after.nav, "value": held})
    return BookWeek(status, before, after, sleeves, holdings, fills, replayed, incidents)


def _values_and_gains(status: Status) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By day and symbol: the dollars held at the close, and those gained after costs."""
    prices = status.prices

    def daily(rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
        totals = values.astype(float).groupby([rows.date, rows.symbol]).sum()
        return totals.unstack(fill_value=0.0).reindex_like(prices).fillna(0.0)

    fills, actions = status.fills, status.actions
    value = (daily(fills, fills.quantity) + daily(actions, actions.shares)).cumsum() * prices
    paid = daily(fills, fills.quantity * fills.price + fills.cost) - daily(actions, actions.cash)
    value = value.fillna(0.0)
    return value, value - value.shift(fill_value=0.0) - paid


def _by_sleeve(status: Status, value: pd.DataFrame, gain: pd.DataFrame) -> pd.DataFrame:
    """Each symbol's gain, split between the sleeves as their last targets for it were."""
    names = [f"{number}. {name}" for number, (name, _) in enumerate(status.sleeves, 1)]
    if len(names) == 1:
        return gain.sum(axis=1).to_frame(names[0])
    targets = [
        x * share for x, (_, share) in zip(status.sleeve_targets, status.sleeves, strict=True)
    ]
    targets = [table.reindex(columns=value.columns).fillna(0.0) for table in targets]
    gains, total = {}, pd.DataFrame(sum(targets)).replace(0, np.nan)
    for name, table in zip(names, targets, strict=True):
        # A day's move belongs to those who held overnight, and a new name's cost to its buyers.
        part = (table / total).reindex_like(value).astype(float).ffill()
        part = part.shift().where(value.shift(fill_value=0.0) != 0, part)
        gains[name] = (gain * part).sum(axis=1)
    return pd.DataFrame(gains)
