"""A finished backtest, always beside equal weight."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.book.costs import CostBps, cost_rates
from tarebook.book.gate import Limits
from tarebook.book.orders import Cut
from tarebook.errors import DataError
from tarebook.harness import display, recharge
from tarebook.harness.engine import Record, simulate
from tarebook.harness.settings import Settings
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve, name_of

if TYPE_CHECKING:
    from tarebook.figures import Picture


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Everything is computed when first asked for, the equal-weight leg included."""

    sleeves: Sequence[Sleeve]
    tape: Tape
    record: Record

    @property
    def market(self) -> Market:
        return self.tape.market

    @property
    def settings(self) -> Settings:
        return self.tape.settings

    @property
    def name(self) -> str:
        return name_of(self.sleeves)

    @cached_property
    def equal_weight(self) -> "Run":
        """The benchmark's own run: the same names, start, schedule and costs, with no limits."""
        sleeves, tape = [sleeve.benchmark() for sleeve in self.sleeves], self.tape
        if self.settings.limits != Limits():
            tape = Tape(self.market, replace(self.settings, limits=Limits()))
        return Run(sleeves, tape, simulate(sleeves, tape, self.record.first_row))

    @cached_property
    def nav(self) -> pd.Series:
        """By date, from the day before the first fill, when it equals the seed."""
        return self._series(self.record.nav, "nav")

    @property
    def cash(self) -> pd.Series:
        return self._series(self.record.cash, "cash")

    @property
    def benchmark(self) -> pd.Series:
        return self.equal_weight.nav.rename("benchmark")

    @property
    def returns(self) -> pd.Series:
        return self._series(metrics.daily_returns(self.record.nav), self.name)

    @property
    def benchmark_returns(self) -> pd.Series:
        return self.equal_weight.returns

    @cached_property
    def fills(self) -> pd.DataFrame:
        """date, symbol, quantity (negative to sell), price, cost. A day's sells come first."""
        rows, (column, quantity, price, cost) = self.record.fill_rows, self.record.fills
        table = self._table(rows, column, quantity=quantity, price=price, cost=cost)
        return table.take(np.lexsort((quantity > 0, rows))).reset_index(drop=True)

    @cached_property
    def actions(self) -> pd.DataFrame:
        """What happened to holdings: date, symbol, kind, shares (the change) and cash."""
        held = self.record.entitled
        met = self.tape.actions.take(self.tape.actions.row >= self.record.first_row)
        (row, column, ratio, cash), held = met.take(held != 0), held[held != 0]
        kind = np.select([ratio == 0, ratio != 1], ["delisting", "split"], "distribution")
        return self._table(row, column, kind=kind, shares=held * (ratio - 1), cash=held * cash)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Shares at each close, rebuilt from the fills and actions alone."""
        record, before = self.record, self.record.first_row - 1
        shares = np.zeros((len(record.nav), len(self.market.symbols)))
        shares[record.fill_rows - before, record.fills.column] = record.fills.quantity
        for day in range(1, len(shares)):
            held, actions = shares[day - 1], self.tape.days(before + day, before + day + 1).actions
            if actions is not None:
                held = held.copy()
                np.multiply.at(held, actions.column, actions.ratio)
            shares[day] += held
        return pd.DataFrame(shares, self.nav.index, list(self.market.symbols))

    @property
    def weights(self) -> pd.DataFrame:
        """Each holding's share of NAV at each close."""
        marks = self.tape.marks[self.record.first_row - 1 :]
        return self.positions * marks / self.record.nav[:, None]

    @cached_property
    def stale(self) -> pd.DataFrame:
        """The date and symbol of each holding that had no price, and was carried at its last."""
        before = self.record.first_row - 1
        carried = np.isnan(self.market.close[before:])
        if carried.any():
            carried &= self.positions.to_numpy() > 0
        day, column = carried.nonzero()
        return self._table(day + before, column)

    @cached_property
    def unfilled(self) -> pd.DataFrame:
        """What lacked a price, volume or cash: date, symbol, quantity, value, reason."""
        return self._cuts(self.record.unfilled)

    @cached_property
    def refusals(self) -> pd.DataFrame:
        """What the gate refused, with the columns of `unfilled`."""
        return self._cuts(self.record.refused)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Turnover is one-way and, like cost, a share of NAV a year."""
        legs = {"strategy": self, "equal_weight": self.equal_weight}
        return pd.DataFrame({name: leg.measures() for name, leg in legs.items()})

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the summary."""
        return display.notes(self)

    def recharge(self, cost_bps: CostBps | Iterable[CostBps]) -> pd.DataFrame:
        """The same orders at other costs, flat or by symbol, with equal weight charged alike."""
        one = isinstance(cost_bps, Mapping | pd.Series) or not isinstance(cost_bps, Iterable)
        costs: Any = [cost_bps] if one else list(cast(Iterable, cost_bps))
        rows = []
        for cost in costs:
            rate = cost_rates(cost, self.market.symbols)
            own, equal = (
                self.performance_of(recharge.recharged_nav(run.record, rate))
                for run in (self, self.equal_weight)
            )
            rows.append(
                own | {f"benchmark_{key}": equal[key] for key in ("total_return", "growth")}
            )
        labels = [cost if np.isscalar(cost) else "per symbol" for cost in costs]
        return pd.DataFrame(rows, pd.Index(labels, name="cost_bps"))

    @cached_property
    def break_even_bps(self) -> float:
        """The flat cost at which the lead over equal weight is gone: 0 if none, inf if never."""
        return recharge.break_even_bps(self.record, self.equal_weight.record)

    def against_index(self, index: "pd.Series | Market") -> pd.DataFrame:
        """Both legs beside an index. Equal weight's lead is the size of the survivorship."""
        if isinstance(index, Market):
            index = index.total_return().iloc[:, 0]
        level = index.dropna().set_axis(pd.to_datetime(index.dropna().index).tz_localize(None))
        level, dates = level.sort_index(), self.nav.index
        if level.empty or level.index[0] > dates[0] or level.index[-1] < dates[-1]:
            raise DataError(f"The index must cover {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}.")
        legs = {"strategy": self.nav, "equal_weight": self.benchmark, "index": level.asof(dates)}
        return pd.DataFrame(
            {name: self.performance_of(nav.to_numpy()) for name, nav in legs.items()}
        )

    def performance_of(self, nav: np.ndarray) -> dict[str, float]:
        """The figures of merit of any NAV over this run's days."""
        rate = self.market.cash_rate
        with np.errstate(invalid="ignore", divide="ignore"):
            return metrics.performance(
                nav,
                0.0 if rate is None else rate[self.record.first_row :],
                self.market.days_per_year,
            )

    def measures(self) -> dict[str, float]:
        record = self.record
        years = (len(record.nav) - 1) / self.market.days_per_year
        nav_then = record.nav[record.fill_rows - record.first_row + 1]
        traded = (abs(record.fills.quantity * record.fills.price) / nav_then).sum()
        return self.performance_of(record.nav) | {
            "turnover": traded / 2 / years,
            "exposure": 1 - (record.cash / record.nav)[1:].mean(),
            "cost": (record.fills.cost / nav_then).sum() / years,
            "final_nav": record.nav[-1],
        }

    def figure(self) -> "Picture":
        return display.figure(self)

    def __repr__(self) -> str:
        return display.text(self)

    def _repr_html_(self) -> str:
        return display.html(self)

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self.market.index[-len(values) :], name=name, copy=True)

    def _table(self, rows: np.ndarray, columns: np.ndarray, **values: Any) -> pd.DataFrame:
        symbols = pd.Index(self.market.symbols).take(columns)
        return pd.DataFrame({"date": self.market.index.take(rows), "symbol": symbols, **values})

    def _cuts(self, cuts: list[tuple[int, Cut]]) -> pd.DataFrame:
        nothing = (0, Cut("", np.zeros(0, int), np.zeros(0), np.zeros(0)))
        rows, entries = zip(nothing, *cuts, strict=True)
        reasons, columns, quantities, prices = zip(*entries, strict=True)
        counts, quantity = [len(column) for column in columns], np.concatenate(quantities)
        return self._table(
            np.repeat(rows, counts),
            np.concatenate(columns),
            quantity=quantity,
            value=abs(quantity * np.concatenate(prices)),
            reason=pd.Index(reasons).repeat(counts),
        )
