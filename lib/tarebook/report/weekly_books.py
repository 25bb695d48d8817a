"""One book's week, computed from its file alone."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tarebook.report.week import Week
from tarebook.shadow.replay import Replay, replay
from tarebook.shadow.status import Status, read_status

NAVS = ["nav", "expected_nav", "equal_weight_nav"]
OTHER = "interest and corrections"


@dataclass
class BookWeek:
    """`before` and `after` are rows of the book's closes; they are one row if the week has none.

    `sleeves` is each one's gain in dollars, and adds up to the change in NAV.
    """

    status: Status
    before: pd.Series
    after: pd.Series
    sleeves: dict[str, float]
    fills: pd.DataFrame
    replay: Replay
    incidents: list[str]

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


def read_week(path: Path, week: Week) -> BookWeek:
    status = read_status(path)
    seeded = pd.Series(0.0, status.closes.columns, name="the seed")
    seeded[NAVS] = status.seed
    before, after = (
        closes.iloc[-1] if len(closes) else seeded
        for closes in (status.closes[status.closes.index < week.first], status.closes[: week.last])
    )
    sleeves = {}
    if before.name != after.name:
        gains = _sleeve_gains(status)[week.first : f"{after.name:%Y-%m-%d}"].sum()
        sleeves = gains.to_dict()
        if round(rest := after.nav - before.nav - gains.sum(), 2):
            sleeves[OTHER] = rest
    fills = status.fills[status.fills.date.between(week.first, week.last)]
    fills = fills.sort_values(["date", "symbol"], ignore_index=True)
    incidents = [f"{day}: {text}" for day, text in status.incidents.to_numpy() if day in week]
    replayed = replay(path, week.first, week.last)
    return BookWeek(status, before, after, sleeves, fills, replayed, incidents)


def _sleeve_gains(status: Status) -> pd.DataFrame:
    """By day and sleeve: each symbol's gain, split as the sleeves' last targets for it were."""
    prices = status.prices

    def daily(rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
        totals = values.astype(float).groupby([rows.date, rows.symbol]).sum()
        return totals.unstack(fill_value=0.0).reindex_like(prices).fillna(0.0)

    fills, actions = status.fills, status.actions
    value = (daily(fills, fills.quantity) + daily(actions, actions.shares)).cumsum() * prices
    paid = daily(fills, fills.quantity * fills.price + fills.cost) - daily(actions, actions.cash)
    value = value.fillna(0.0)
    gain = value - value.shift(fill_value=0.0) - paid
    names = [f"{number}. {name}" for number, (name, _) in enumerate(status.sleeves, 1)]
    if len(names) == 1:
        return gain.sum(axis=1).to_frame(names[0])
    targets = [
        x * share for x, (_, share) in zip(status.sleeve_targets, status.sleeves, strict=True)
    ]
    targets = [table.reindex(columns=prices.columns).fillna(0.0) for table in targets]
    gains = {}
    for name, table in zip(names, targets, strict=True):
        # A day's move belongs to those who held overnight, and a new name's cost to its buyers.
        part = (table / sum(targets)).reindex_like(prices).astype(float).ffill()
        part = part.shift().where(value.shift(fill_value=0.0) != 0, part)
        gains[name] = (gain * part).sum(axis=1)
    return pd.DataFrame(gains)
