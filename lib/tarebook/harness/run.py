"""A finished backtest, always beside its benchmark."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.book.costs import CostBps, cost_rates
from tarebook.book.orders import WORDING, Entries
from tarebook.book.settings import RETRY, Settings
from tarebook.book.terms import Limits
from tarebook.errors import DataError
from tarebook.harness import display, recharge
from tarebook.harness.engine import NothingFilled, Record, simulate
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.rules import fixed_mix
from tarebook.sleeves.strategy import Sleeve, name_of

if TYPE_CHECKING:
    from tarebook.figures import Picture


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `tb.backtest` gives. Each part is computed when it is first asked for.

    >>> run = tb.backtest("momentum", tb.load("sample"))
    >>> run.summary
    """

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
        """The same names in equal weight: the default benchmark, which is always shown."""
        return self._beside([sleeve.benchmark() for sleeve in self.sleeves], self.market)

    @cached_property
    def benchmark_run(self) -> "Run":
        """The run of the `benchmark` that was chosen, or else of equal weight."""
        if self.settings.benchmark is None:
            return self.equal_weight
        market, weights = self.market, self.settings.benchmark_weights
        closes = market.table()[list(weights)]
        first, last = self.nav.index[[1, -1]]
        lacking = closes[:first].isna().all() | closes[last:].isna().all()
        if lacking.any():
            raise DataError(
                f"The benchmark's {lacking.idxmax()} lacks prices for part of {first:%Y-%m-%d} to "
                f"{last:%Y-%m-%d}. Change the benchmark, or the run's start or end."
            )
        # An index fund is held whether or not it is a member of the universe.
        market = market if market.members is None else replace(market, members=None)
        return self._beside([Sleeve(fixed_mix, 1, {"weights": weights})], market)

    @property
    def benchmark_name(self) -> str:
        return self.settings.benchmark_name

    @property
    def scores_read(self) -> set[str]:
        """The names of the market's scores that the rule read."""
        return self.record.scores_read

    @cached_property
    def nav(self) -> pd.Series:
        """By date, from the day before the first fill, when it equals the seed."""
        return self._series(self.record.nav, "nav")

    @property
    def cash(self) -> pd.Series:
        return self._series(self.record.cash, "cash")

    @property
    def benchmark(self) -> pd.Series:
        return self.benchmark_run.nav.rename("benchmark")

    @property
    def returns(self) -> pd.Series:
        return self._series(metrics.daily_returns(self.record.nav), self.name)

    @property
    def benchmark_returns(self) -> pd.Series:
        return self.benchmark_run.returns

    @cached_property
    def fills(self) -> pd.DataFrame:
        """date, symbol, quantity (negative to sell), price, cost. A day's sells come first."""
        rows, column, _, quantity, price, cost = self.record.fills
        table = self._table(rows, column, quantity=quantity, price=price, cost=cost)
        return table.take(np.lexsort((quantity > 0, rows))).reset_index(drop=True)

    @cached_property
    def actions(self) -> pd.DataFrame:
        """What happened to holdings: date, symbol, kind, shares (the change) and cash."""
        held = self.record.daily.entitled
        met = self.tape.actions.take(self.tape.actions.row >= self.record.first_row)
        (row, column, ratio, cash), held = met.take(held != 0), held[held != 0]
        kind = np.select([ratio == 0, ratio != 1], ["delisting", "split"], "distribution")
        return self._table(row, column, kind=kind, shares=held * (ratio - 1), cash=held * cash)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Shares at each close, rebuilt from the fills and actions alone."""
        record, before = self.record, self.record.first_row - 1
        shares = np.zeros((len(record.nav), len(self.market.symbols)))
        shares[record.fills.row - before, record.fills.column] = record.fills.quantity
        actions = self.tape.actions
        splits = actions.take((actions.ratio != 1) & (actions.row > before))
        eventful = set(splits.row.tolist())
        for day in range(1, len(shares)):
            held = shares[day - 1]
            if before + day in eventful:
                held, today = held.copy(), splits.take(splits.row == before + day)
                np.multiply.at(held, today.column, today.ratio)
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
            carried &= self.positions.to_numpy() != 0
        day, column = carried.nonzero()
        return self._table(day + before, column)

    @cached_property
    def unfilled(self) -> pd.DataFrame:
        """What lacked a price, volume or cash: date, symbol, quantity, value, reason."""
        return self._cuts(self.record.log.unfilled)

    @cached_property
    def refusals(self) -> pd.DataFrame:
        """What the gate refused, with the columns of `unfilled`."""
        return self._cuts(self.record.log.refused)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Turnover is one-way and, like cost, a share of NAV a year."""
        legs = {"strategy": self, "equal_weight": self.equal_weight}
        if self.settings.benchmark is not None:
            legs["benchmark"] = self.benchmark_run
        return pd.DataFrame({name: leg.measures() for name, leg in legs.items()})

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the summary."""
        return display.notes(self)

    def recharge(self, cost_bps: CostBps | Iterable[CostBps]) -> pd.DataFrame:
        """The same orders at other costs, flat or by symbol, with the benchmark charged alike."""
        one = isinstance(cost_bps, Mapping | pd.Series) or not isinstance(cost_bps, Iterable)
        costs: Any = [cost_bps] if one else list(cast(Iterable, cost_bps))
        rows = []
        for cost in costs:
            rate = cost_rates(cost, self.market.symbols)
            own, equal = (
                self.performance_of(recharge.recharged_nav(run.record, rate))
                for run in (self, self.benchmark_run)
            )
            rows.append(
                own | {f"benchmark_{key}": equal[key] for key in ("total_return", "growth")}
            )
        labels = [cost if np.isscalar(cost) else "per symbol" for cost in costs]
        return pd.DataFrame(rows, pd.Index(labels, name="cost_bps"))

    @cached_property
    def break_even_bps(self) -> float:
        """The flat cost at which the lead over the benchmark is gone: 0 if none, inf if never."""
        return recharge.break_even_bps(self.record, self.benchmark_run.record)

    def against_index(self, index: "pd.Series | Market") -> pd.DataFrame:
        """Both legs beside an index. Equal weight's lead is the size of the survivorship."""
        if isinstance(index, Market):
            index = index.total_return().iloc[:, 0]
        level = index.dropna().set_axis(pd.to_datetime(index.dropna().index).tz_localize(None))
        level, dates = level.sort_index(), self.nav.index
        if level.empty or level.index[0] > dates[0] or level.index[-1] < dates[-1]:
            raise DataError(f"The index must cover {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}.")
        legs = {
            "strategy": self.nav,
            "equal_weight": self.equal_weight.nav,
            "index": level.asof(dates),
        }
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
        nav_then = abs(record.nav[record.fills.row - record.first_row + 1])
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

    def _cuts(self, cuts: Entries) -> pd.DataFrame:
        reasons = pd.Index(list(WORDING.values())).take(cuts.reason)
        value = abs(cuts.quantity * cuts.price)
        return self._table(
            cuts.row, cuts.column, quantity=cuts.quantity, value=value, reason=reasons
        )

    def _beside(self, sleeves: list[Sleeve], market: Market) -> "Run":
        """A book with this run's start, schedule and costs, and no limits."""
        settings = replace(self.settings, limits=Limits(), benchmark=None)
        if self.settings.every is None and all(sleeve.is_table for sleeve in self.sleeves):
            settings = replace(settings, every=market.dates[self.record.scheduled])
        if sleeves[0].rule is fixed_mix:
            settings = replace(settings, watch=())
        try:
            tape = Tape(market, settings)
            return Run(sleeves, tape, simulate(sleeves, tape, self.record.first_row))
        except NothingFilled:
            # Left in cash by one holiday, it would be no benchmark at all.
            tape = Tape(market, replace(settings, no_price=RETRY))
            return Run(sleeves, tape, simulate(sleeves, tape, self.record.first_row))
