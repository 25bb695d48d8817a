"""A finished backtest, always beside its benchmark."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.book.costs import CostBps, cost_rates
from tarebook.book.driver import Progress
from tarebook.book.ledger import Daily
from tarebook.book.orders import WORDING, Entries
from tarebook.book.settings import RETRY, Settings
from tarebook.book.terms import Limits
from tarebook.calendar import DateLike
from tarebook.display import formatted
from tarebook.errors import DataError, TarebookError
from tarebook.harness.engine import NothingFilled, RunRecord, simulate
from tarebook.harness.results import details, display, recharge
from tarebook.harness.results.attribution import Factors, attribution
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.rules import fixed_mix
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.tables.dated import read_dated, require_levels
from tarebook.verdict.alpha import alpha_beta

if TYPE_CHECKING:
    from tarebook.figures import Picture

# Members that other parts of tarebook use, which tab completion leaves out.
_INNER = {"cash_returns", "measures", "performance_of", "record", "scores_read", "sleeves", "tape"}


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `tb.backtest` gives. Each part is computed when it is first asked for.

    >>> run = tb.backtest("momentum", tb.load("sample"))
    >>> run.summary
    """

    sleeves: Sequence[Sleeve]
    tape: Tape
    record: RunRecord

    @property
    def market(self) -> Market:
        """The data that it ran on."""
        return self.tape.market

    @property
    def settings(self) -> Settings:
        """Its schedule, costs and limits."""
        return self.tape.settings

    @property
    def name(self) -> str:
        """The name of its rule."""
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
        """Such as "equal weight" or "SPY"."""
        return self.settings.benchmark_name

    @property
    def scores_read(self) -> set[str]:
        """The names of the market's scores that the rule read."""
        return self.record.scores_read

    @property
    def later_knowledge(self) -> tuple[str, ...]:
        """The data that the rule could read other than through its view, such as a global table."""
        return self.record.later_knowledge

    @cached_property
    def nav(self) -> pd.Series:
        """By date, from the day before the first fill, when it equals the seed."""
        return self._series(self.record.nav, "nav")

    @property
    def cash(self) -> pd.Series:
        """Dollars of cash at each close."""
        return self._series(self.record.cash, "cash")

    @property
    def benchmark(self) -> pd.Series:
        """The benchmark's NAV: `(run.nav / run.benchmark).plot()`."""
        return self.benchmark_run.nav.rename("benchmark")

    @property
    def returns(self) -> pd.Series:
        """Each day's return after costs, as a fraction: `run.returns.loc["2008"]`."""
        return self._series(metrics.daily_returns(self.record.nav), self.name)

    @property
    def benchmark_returns(self) -> pd.Series:
        """The benchmark's: `run.returns - run.benchmark_returns` is the daily lead."""
        return self.benchmark_run.returns

    @property
    def cash_returns(self) -> np.ndarray:
        """What cash earned on each day of `returns`."""
        return self.market.cash_returns[self.record.first_row :]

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
        """A row a measure: `run.summary.strategy.sharpe`. docs/results.md defines each."""
        legs = {"strategy": self, "equal_weight": self.equal_weight}
        if self.settings.benchmark is not None:
            legs["benchmark"] = self.benchmark_run
        table = pd.DataFrame({name: leg.measures() for name, leg in legs.items()})
        returns = np.column_stack([leg.returns for leg in legs.values()])
        others = self.benchmark_returns.to_numpy(), self.cash_returns
        alpha, beta, _ = alpha_beta(returns, *others, self.market.days_per_year)
        tested = pd.DataFrame([alpha, beta], ["alpha", "beta"], table.columns)
        return formatted(pd.concat([table.loc[:"growth"], tested, table.loc["volatility":]]))

    @property
    def monthly(self) -> pd.DataFrame:
        """Returns, with a row a year and a column a month: `run.monthly.loc[2008, "Oct"]`."""
        return details.monthly(self)

    @property
    def drawdowns(self) -> pd.DataFrame:
        """Every fall from a peak, deepest first: `run.drawdowns.head()`.

        `start` is the day of the peak, and `end` the day it was regained, or NaT if it never was.
        """
        return details.drawdowns(self)

    @property
    def contribution(self) -> pd.Series:
        """Dollars gained on each symbol, largest first: `run.contribution.head()`.

        They include distributions, and are after costs and borrow fees. If cash earned or paid
        any, a last row has the "interest", so that all add up to the change in NAV.
        """
        return details.contribution(self)

    @property
    def trades(self) -> pd.DataFrame:
        """A row for each spell of holding a symbol: `run.trades.sort_values("gain")`.

        `gain` is as in `contribution`, and `return` is its share of all the dollars `invested`
        to open or add to the position. One that is still open has no `exit`.
        """
        return details.trades(self)

    def holdings(self, date: DateLike | None = None) -> pd.DataFrame:
        """What was held at a day's close, or at the end: `run.holdings("2008-10-10")`."""
        return details.holdings(self, date)

    def rolling(self, days: int = 252) -> pd.DataFrame:
        """Measures over the last `days` trading days: `run.rolling(756).sharpe.plot()`."""
        return details.rolling(self, days)

    def factors(self, *tables: Factors, of_lead: bool = False) -> pd.DataFrame:
        """Loadings on factor returns, from files or tables: `run.factors("ff5.csv", "mom.csv")`.

        They explain the return above cash, or with `of_lead` the lead over the benchmark.
        """
        return attribution(self, *tables, of_lead=of_lead)

    def report(self, path: str | Path, *, vouch: str = "") -> Path:
        """Write the run and its verdict as one self-contained page: `run.report("page.html")`."""
        return display.write_page(self, Path(path), vouch)

    def __getitem__(self, days: Any) -> "Run":
        """The same book over some of its days: `run["2008":"2009"]`, or `run["2008"]`."""
        return Part.of(self, days if isinstance(days, slice) else slice(days, days))

    # Or Python would take a run, with its __getitem__, for a sequence.
    __iter__ = None

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the summary."""
        return display.notes(self)

    def recharge(self, cost_bps: CostBps | Iterable[CostBps]) -> pd.DataFrame:
        """The same orders at other costs, flat or by symbol, with the benchmark charged alike.

        >>> run.recharge([0, 10, 50])
        """
        one = isinstance(cost_bps, Mapping | pd.Series) or not isinstance(cost_bps, Iterable)
        costs: Any = [cost_bps] if one else list(cast(Iterable, cost_bps))
        rows = []
        for cost in costs:
            rate = cost_rates(cost, self.market.symbols)
            own, equal = (
                self.performance_of(recharge.recharged_nav(run.record, rate))
                for run in (self, self.benchmark_run)
            )
            both = {"growth": own["growth"], "benchmark_growth": equal["growth"]}
            rows.append(both | own | {"benchmark_total_return": equal["total_return"]})
        labels = [cost if np.isscalar(cost) else "per symbol" for cost in costs]
        return formatted(pd.DataFrame(rows, pd.Index(labels, name="cost_bps")))

    @cached_property
    def break_even_bps(self) -> float:
        """The flat cost at which the lead over the benchmark is gone: 0 if none, inf if never."""
        return recharge.break_even_bps(self.record, self.benchmark_run.record)

    def against_index(self, index: "pd.Series | Market") -> pd.DataFrame:
        """Both legs beside an index. Equal weight's lead is the size of the survivorship.

        >>> run.against_index(tb.load("sample_index"))
        """
        if isinstance(index, Market):
            index = index.total_return().iloc[:, 0]
        level = read_dated(index, "The index", self.market.calendar).iloc[:, 0].dropna()
        require_levels(level.to_numpy(), "The index")
        dates = self.nav.index
        if level.empty or level.index[0] > dates[0] or level.index[-1] < dates[-1]:
            raise DataError(f"The index must cover {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}.")
        legs = {
            "strategy": self.nav,
            "equal_weight": self.equal_weight.nav,
            "index": level.asof(dates),
        }
        measures = {name: self.performance_of(nav.to_numpy()) for name, nav in legs.items()}
        return formatted(pd.DataFrame(measures))

    def performance_of(self, nav: np.ndarray) -> dict[str, float]:
        """The figures of merit of any NAV over this run's days."""
        rate = self.market.cash_rate
        annual = 0.0 if rate is None else rate[self.record.first_row :]
        with np.errstate(invalid="ignore", divide="ignore"):
            return metrics.performance(nav, annual, self.market.days_per_year)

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
        """Growth and drawdowns, as a matplotlib figure: `run.figure().savefig("growth.png")`."""
        return display.figure(self)

    def __repr__(self) -> str:
        return f"{display.text(self)}\n\n{display.what_next(self)}"

    def _repr_html_(self) -> str:
        return display.html(self)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in _INNER]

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
        settings = replace(self.settings, limits=Limits(), min_trade=0.0, benchmark=None)
        if self.settings.every is None and all(sleeve.is_table for sleeve in self.sleeves):
            settings = replace(settings, every=market.dates[self.record.scheduled])
        if sleeves[0].rule is fixed_mix:
            settings = replace(settings, watch=())
        try:
            tape = Tape(market, settings)
            return Run(sleeves, tape, simulate(sleeves, tape, self.record.first_row))
        except NothingFilled:
            # Its rebalance found no prices. Retry the orders, or the benchmark would stay in cash.
            tape = Tape(market, replace(settings, no_price=RETRY))
            return Run(sleeves, tape, simulate(sleeves, tape, self.record.first_row))


@dataclass(frozen=True, eq=False, repr=False)
class Part(Run):
    """A slice of a run, such as `run["2008"]`. It opens with the holdings of the day before."""

    whole: Run

    @classmethod
    def of(cls, whole: Run, days: slice) -> "Part":
        first, end = _rows(whole, days)
        tape, record = copy(whole.tape), whole.record
        met = tape.actions.row[tape.actions.row >= record.first_row]
        tape.market, tape.marks = tape.market.until(tape.market.dates[end - 1]), tape.marks[:end]
        tape.actions = tape.actions.take(tape.actions.row < end)
        tape.scheduled = tape.scheduled[tape.scheduled < end]
        *by_day, entitled = record.daily
        rows = slice(first - record.first_row, end - record.first_row)
        daily = Daily._make([*(x[rows] for x in by_day), entitled[(met >= first) & (met < end)]])
        log = record.log._replace(row=record.log.row - first)
        written = np.column_stack(log)[(log.row >= 0) & (log.row < end - first)]
        record = replace(
            record,
            first_row=first,
            seed=record.nav[rows.start],
            scheduled=record.scheduled[record.scheduled < end],
            stretches={first: Progress(record.book, daily, written)},
            remarks=[(row, text) for row, text in record.remarks if first <= row + 1 < end],
        )
        return cls(whole.sleeves, tape, record, whole)

    @cached_property
    def equal_weight(self) -> Run:
        return self._same_days(self.whole.equal_weight)

    @cached_property
    def benchmark_run(self) -> Run:
        return self._same_days(self.whole.benchmark_run)

    @property
    def cash(self) -> pd.Series:
        return self.whole.cash.loc[self.nav.index]

    @cached_property
    def positions(self) -> pd.DataFrame:
        return self.whole.positions.loc[self.nav.index]

    def _same_days(self, other: Run) -> Run:
        return other[self.nav.index[1] : self.nav.index[-1]]


def _rows(run: Run, days: slice) -> tuple[int, int]:
    """The market's rows from the first of `days` up to, but not including, the one after them."""
    ends = [None if day is None else str(day) for day in (days.start, days.stop)]
    try:
        first, end = run.returns.index.slice_locs(*ends)
    except (KeyError, TypeError, ValueError):
        first = end = 0
    if first >= end or days.step is not None:
        raise TarebookError(
            f'Give days within the run, from {details.span(run)}, as in run["2008":"2009"].'
        )
    return run.record.first_row + first, run.record.first_row + end
