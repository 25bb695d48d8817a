"""Does a result survive other trading days, random picks and other benchmarks?

These runs test one result and offer nothing to choose from, so they are not counted as trials.
"""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.book.settings import Settings
from tarebook.book.terms import Limits
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.workers import map_tasks
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.sleeves.table import WeightsTable
from tarebook.verdict.alpha import alpha_beta
from tarebook.workspace.study_plan import StudyPlan


def by_rebalance_day(run: Run, workers: object = None) -> pd.Series:
    """The alpha had both legs traded on each other trading day of the month, or of the week.

    A period that has fewer days trades on its last. Empty for any other schedule.
    """
    every = run.settings.schedule
    if every not in ("week", "month") or any(sleeve.is_table for sleeve in run.sleeves):
        return pd.Series(dtype=float)
    days = run.market.calendar.days
    # Whole periods only, so that a day's number does not depend on where the data starts.
    days = days[(days > run.market.dates[0] - 40) & (days < run.market.dates[-1] + 40)]
    periods = pd.Series(days).groupby(pd.DatetimeIndex(days).to_period(every[0].upper()))
    number, length = periods.cumcount().to_numpy() + 1, periods.transform("size").to_numpy()
    numbers = range(1, length.max() + 1)
    schedules = [days[number == np.minimum(nth, length)] for nth in numbers]
    alphas = map_tasks(_alpha_on, run, schedules, workers=workers, label="Rebalance days")
    return pd.Series(list(alphas), pd.Index(numbers, name=f"trading day of the {every}"))


def _alpha_on(run: Run, days: np.ndarray) -> float:
    tape = Tape(run.market, replace(run.settings, every=days))
    moved = Run.of(run.sleeves, tape, run.record.first_row)
    return _alpha(moved, moved.benchmark_returns)


def random_portfolios(run: Run, count: int, workers: object = None) -> pd.DataFrame:
    """The alpha and turnover of books that trade as the run did, but in names drawn by lot."""
    market, rows = run.market, np.unique(run.record.fills.row)
    listed = ~np.isnan(market.close[rows - 1])
    if market.members is not None:
        listed &= market.members[rows - 1]
    named = {name for sleeve in run.sleeves for name in sleeve.symbols or market.symbols}
    listed &= np.isin(market.symbols, list(named.difference(run.settings.watch)))
    held = run.weights.to_numpy()[rows - run.record.first_row + 1]
    # These weights have passed the run's limits. Keep only those that allow shorts and leverage.
    own = run.settings.limits
    limits = Limits(max_short=own.max_short, max_gross=own.max_gross)
    tape = Tape(market, replace(run.settings, every=None, limits=limits))
    table = WeightsTable(pd.DataFrame(held, market.index[rows - 1], list(market.symbols)), market)
    job = (tape, run.benchmark_returns, table, listed)
    books = map_tasks(_random_book, job, range(count), workers=workers, label="Random portfolios")
    return pd.DataFrame(list(books), columns=["alpha", "turnover"], dtype=float)


def random_holdings(held: np.ndarray, listed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`held`, a row a rebalance, with each holding moved to a random listed name.

    A holding keeps its substitute for as long as it is held, so size and turnover carry over.
    """
    weights, substitute = np.zeros(held.shape), np.full(held.shape[1], -1)
    for row, wanted in enumerate(held != 0):
        was_held = np.zeros(len(wanted), bool)
        was_held[substitute[substitute >= 0]] = True
        substitute[~(wanted & listed[row, substitute])] = -1
        free = listed[row].copy()
        free[substitute[substitute >= 0]] = False
        # A name that has just been sold is drawn last, since buying it back would save a trade.
        drawn = rng.permutation(np.flatnonzero(free))
        drawn = drawn[was_held[drawn].argsort(kind="stable")]
        new = np.flatnonzero(wanted & (substitute < 0))[: len(drawn)]
        substitute[new] = drawn[: len(new)]
        weights[row, substitute[substitute >= 0]] = held[row, substitute >= 0]
    return weights


def _random_book(job: tuple[Tape, pd.Series, WeightsTable, np.ndarray], seed: int) -> tuple:
    tape, benchmark, held, listed = job
    table = copy(held)
    table.weights = random_holdings(held.weights, listed, np.random.default_rng(seed))
    book = Run.of([Sleeve(table)], tape, len(tape.market.dates) - len(benchmark))
    return _alpha(book, benchmark), book.turnover


def _alpha(run: Run, benchmark: pd.Series) -> float:
    legs = run.returns.to_numpy(), benchmark.to_numpy(), run.cash_returns
    return alpha_beta(*legs, run.market.days_per_year).alpha


def baselines(run: Run, terms: StudyPlan, prices: Market) -> dict[str, pd.Series]:
    """The NAV of each benchmark that [study] names for the reader. They decide nothing."""
    navs = {}
    if weights := terms.benchmark_weights:
        own = run.settings
        # A table of costs need not have the benchmark's symbols.
        flat_cost = own.cost_bps if np.isscalar(own.cost_bps) else None
        settings = Settings(own.every, flat_cost, seed=own.seed, benchmark=terms.benchmark)
        book = run.fixed_book(weights, prices.select(weights), settings)
        navs[settings.benchmark_name] = book.nav.asof(run.nav.index)
    if terms.match_volatility:
        for name, nav in {run.benchmark_name: run.benchmark, **navs}.items():
            navs[f"{name} at the same volatility"] = at_volatility_of(run, nav)
    return navs


def at_volatility_of(run: Run, nav: pd.Series) -> pd.Series:
    """A benchmark mixed with cash, or levered at the cash rate, until it swings as the run did."""
    cash = run.cash_returns
    excess = metrics.daily_returns(nav.to_numpy()) - cash
    scale = np.std(run.returns.to_numpy() - cash) / excess.std()
    return pd.Series(nav.iloc[0] * np.cumprod(np.append(1, 1 + cash + scale * excess)), nav.index)
