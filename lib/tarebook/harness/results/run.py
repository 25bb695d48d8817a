"""A finished backtest, always beside its benchmark."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.book.driver import Progress
from tarebook.book.ledger import Daily
from tarebook.book.orders import WORDING, Entries
from tarebook.book.settings import RETRY, Settings
from tarebook.book.terms import Limits
from tarebook.display import formatted
from tarebook.errors import DataError, TarebookError
from tarebook.harness.engine import NothingFilled, RunRecord, simulate
from tarebook.harness.results import attribution, details, presentation, recharge
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.rules import fixed_mix
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.verdict.alpha import alpha_beta

# Members that other parts of tarebook use, which tab completion leaves out.
_INNER = {"cash_returns", "fixed_book", "measures", "of", "performance_of", "record"}
_INNER |= {"scores_read", "sleeves", "tape"}


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `tb.backtest` gives. Each part is computed when it is first asked for.

    >>> run = tb.backtest("momentum", tb.load("sample"))
    >>> run.summary
    """

    sleeves: Sequence[Sleeve]
    tape: Tape
    record: RunRecord

    @staticmethod
    def of(
        sleeves: Sequence[Sleeve], tape: Tape, first_row: int | None = None, *, audit: bool = True
    ) -> "Run":
        """Run sleeves from a row of the tape, or else from its start. No trial is recorded."""
        return Run(sleeves, tape, simulate(sleeves, tape, first_row, audit=audit))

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
        sleeves = [sleeve.benchmark() for sleeve in self.sleeves]
        return self._beside(sleeves, self.market, self.settings)

    @cached_property
    def benchmark_run(self) -> "Run":
        """The run of the `benchmark` that was chosen, or else of equal weight."""
        if self.settings.benchmark is None:
            return self.equal_weight
        return self.fixed_book(self.settings.benchmark_weights, self.market, self.settings)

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

    # The ways of looking at it. Each is a function of the run, in the module that is named.
    monthly = property(details.monthly)
    drawdowns = property(details.drawdowns)
    contribution = property(details.contribution)
    trades = property(details.trades)
    holdings = details.holdings
    rolling = details.rolling
    against_index = details.against_index
    factors = attribution.factors
    break_even_bps = cached_property(recharge.break_even_bps)
    recharge = recharge.recharge
    notes = property(presentation.notes)
    figure = presentation.figure
    report = presentation.report
    __repr__ = presentation.printed
    _repr_html_ = presentation.html

    def __getitem__(self, days: Any) -> "Run":
        """The same book over some of its days: `run["2008":"2009"]`, or `run["2008"]`."""
        return Part.cut(self, days if isinstance(days, slice) else slice(days, days))

    # Or Python would take a run, with its __getitem__, for a sequence.
    __iter__ = None

    def performance_of(self, nav: np.ndarray) -> dict[str, float]:
        """The figures of merit of any NAV over this run's days."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return metrics.performance(nav, self.cash_returns, self.market.days_per_year)

    def measures(self) -> dict[str, float]:
        """Its column of `summary`, without alpha and beta, which need the benchmark."""
        record = self.record
        return self.performance_of(record.nav) | {
            "turnover": self.turnover,
            "exposure": 1 - (record.cash / record.nav)[1:].mean(),
            "cost": self._of_nav_a_year(record.fills.cost),
            "final_nav": record.nav[-1],
        }

    @property
    def turnover(self) -> float:
        """Half of what it bought and sold in a year, as a multiple of NAV."""
        fills = self.record.fills
        return self._of_nav_a_year(abs(fills.quantity * fills.price)) / 2

    def _of_nav_a_year(self, dollars_by_fill: np.ndarray) -> float:
        record = self.record
        nav_then = abs(record.nav[record.fills.row - record.first_row + 1])
        return (dollars_by_fill / nav_then).sum() / (
            (len(record.nav) - 1) / self.market.days_per_year
        )

    def fixed_book(self, weights: Mapping[str, float], market: Market, settings: Settings) -> "Run":
        """A benchmark that holds these weights over this run's days."""
        closes, (first, last) = market.table()[list(weights)], self.nav.index[[1, -1]]
        lacking = closes[:first].isna().all() | closes[last:].isna().all()
        if lacking.any() or market.index[0] >= first:
            raise DataError(
                f"The benchmark's {lacking.idxmax()} lacks prices for part of "
                f"{details.span(self)}. Change the benchmark, or the run's start or end."
            )
        # An index fund is held whether or not it is a member of the universe.
        market = market if market.members is None else replace(market, members=None)
        sleeves = [Sleeve(fixed_mix, 1, {"weights": weights})]
        return self._beside(sleeves, market.until(last), replace(settings, watch=()))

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

    def _beside(self, sleeves: list[Sleeve], market: Market, settings: Settings) -> "Run":
        """A book that starts when this one does, on the same schedule and with no limits."""
        settings = replace(settings, limits=Limits(), min_trade=0.0, benchmark=None)
        if settings.every is None and all(sleeve.is_table for sleeve in self.sleeves):
            settings = replace(settings, every=self.market.dates[self.record.scheduled])
        first_row = int(market.dates.searchsorted(self.market.dates[self.record.first_row]))
        try:
            return Run.of(sleeves, Tape(market, settings), first_row)
        except NothingFilled:
            # Its rebalance found no prices. Retry the orders, or the benchmark would stay in cash.
            return Run.of(sleeves, Tape(market, replace(settings, no_price=RETRY)), first_row)


@dataclass(frozen=True, eq=False, repr=False)
class Part(Run):
    """A slice of a run, such as `run["2008"]`. It opens with the holdings of the day before."""

    whole: Run

    @classmethod
    def cut(cls, whole: Run, days: slice) -> "Part":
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
