"""Does a result survive other years, nearby parameters, other trading days and chance?

These runs test one result and offer nothing to choose from, so they are not counted as trials.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tarebook.book.costs import DEFAULT_COST_BPS
from tarebook.errors import DataError
from tarebook.harness import metrics
from tarebook.harness.engine import simulate
from tarebook.harness.run import Run
from tarebook.harness.settings import Settings
from tarebook.harness.statistics.newey_west import long_run_covariance
from tarebook.harness.tape import Tape
from tarebook.harness.workers import map_tasks
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.sleeves.table import WeightsTable

SUB_PERIODS = 3
MIN_FACTOR_PERIODS = 24


def lead_of(run: Run) -> dict[str, float]:
    return metrics.lead((run.returns - run.benchmark_returns).to_numpy(), run.market.days_per_year)


def by_year(run: Run) -> pd.DataFrame:
    """Each calendar year's total returns. The first and last years may be short."""
    legs = pd.DataFrame({"strategy": run.returns, "equal_weight": run.benchmark_returns})
    years = (1 + legs).groupby(legs.index.year.rename("year")).prod() - 1
    return years.assign(lead=years.strategy - years.equal_weight)


def by_sub_period(run: Run) -> pd.DataFrame:
    active, rows = run.returns - run.benchmark_returns, {}
    for days in np.array_split(np.arange(len(active)), min(SUB_PERIODS, len(active))):
        part = active.iloc[days]
        span = f"{part.index[0]:%Y-%m-%d} to {part.index[-1]:%Y-%m-%d}"
        rows[span] = metrics.lead(part.to_numpy(), run.market.days_per_year)
    return pd.DataFrame(rows).T


def by_rebalance_day(run: Run, workers: object = None) -> pd.Series:
    """The lead had both legs traded on each other trading day of the month, or of the week.

    A period that has fewer days trades on its last. Empty for any other schedule.
    """
    every = run.settings.every
    if not isinstance(every, str) or every == "day":
        return pd.Series(dtype=float)
    days = run.market.calendar.days
    # Whole periods only, so that a day's number does not depend on where the data starts.
    days = days[(days > run.market.dates[0] - 40) & (days < run.market.dates[-1] + 40)]
    periods = pd.Series(days).groupby(pd.DatetimeIndex(days).to_period(every[0].upper()))
    number, length = periods.cumcount().to_numpy() + 1, periods.transform("size").to_numpy()
    numbers = range(1, length.max() + 1)
    schedules = [days[number == np.minimum(nth, length)] for nth in numbers]
    leads = map_tasks(_lead_on, run, schedules, workers=workers, label="Rebalance days")
    return pd.Series(list(leads), pd.Index(numbers, name=f"trading day of the {every}"))


def _lead_on(run: Run, days: np.ndarray) -> float:
    tape = Tape(run.market, replace(run.settings, every=days))
    moved = Run(run.sleeves, tape, simulate(run.sleeves, tape, run.record.first_row))
    return lead_of(moved)["active_return"]


def random_portfolios(run: Run, count: int, workers: object = None) -> pd.DataFrame:
    """The lead and turnover of books that trade as the run did, but in names drawn by lot."""
    rows = np.unique(run.record.fill_rows)
    if not (len(rows) and count):
        return pd.DataFrame(columns=["active_return", "turnover"], dtype=float)
    held = run.weights.to_numpy()[rows - run.record.first_row + 1]
    job = (run.equal_weight, rows, held)
    books = map_tasks(_random_book, job, range(count), workers=workers, label="Random portfolios")
    return pd.DataFrame(list(books))


def stand_ins(held: np.ndarray, listed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`held`, a row a rebalance, with each holding moved to a random listed name.

    A holding keeps its stand-in for as long as it is held, so size and turnover carry over.
    """
    weights, stand_in = np.zeros(held.shape), np.full(held.shape[1], -1)
    for row, wanted in enumerate(held > 0):
        was_held = np.isin(np.arange(len(wanted)), stand_in, kind="table")
        stand_in[~(wanted & listed[row, stand_in])] = -1
        free = listed[row].copy()
        free[stand_in[stand_in >= 0]] = False
        # A name that has just been sold is drawn last, since buying it back would save a trade.
        drawn = rng.permutation(np.flatnonzero(free))
        drawn = drawn[was_held[drawn].argsort(kind="stable")]
        new = np.flatnonzero(wanted & (stand_in < 0))[: len(drawn)]
        stand_in[new] = drawn[: len(new)]
        weights[row, stand_in[stand_in >= 0]] = held[row, stand_in >= 0]
    return weights


def _random_book(job: tuple[Run, np.ndarray, np.ndarray], seed: int) -> dict[str, float]:
    equal, rows, held = job
    market = equal.market
    listed = ~np.isnan(market.close[rows - 1])
    if market.members is not None:
        listed &= market.members[rows - 1]
    named = {name for sleeve in equal.sleeves for name in sleeve.symbols or market.symbols}
    listed &= np.isin(market.symbols, list(named))
    weights = stand_ins(held, listed, np.random.default_rng(seed))
    table = pd.DataFrame(weights, market.index[rows - 1], list(market.symbols))
    sleeves = [Sleeve(WeightsTable(table, market, repeat=False))]
    book = Run(sleeves, equal.tape, simulate(sleeves, equal.tape, equal.record.first_row))
    lead = metrics.lead((book.returns - equal.returns).to_numpy(), market.days_per_year)
    return {"active_return": lead["active_return"], "turnover": book.measures()["turnover"]}


def attribution(run: Run, factors: pd.DataFrame) -> pd.DataFrame:
    """Regress the lead on daily or monthly factor returns, with Newey-West errors.

    The row "alpha" is the lead that they leave unexplained. `a_year` is each one's share of it.
    """
    legs = pd.DataFrame({"own": run.returns, "equal": run.benchmark_returns})
    factors = factors.drop(columns=[x for x in factors if str(x).strip().upper() == "RF"]).dropna()
    year, spacing = run.market.days_per_year, factors.index.to_series().diff().median()
    if spacing > pd.Timedelta(days=25) and spacing < pd.Timedelta(days=35):
        # The first and last months may be short.
        legs = ((1 + legs).groupby(legs.index.to_period("M")).prod() - 1).iloc[1:-1]
        factors, year = factors.to_period("M"), 12
    elif spacing > pd.Timedelta(days=4):
        raise DataError("Factor returns must be daily or monthly.")
    common = legs.index.intersection(factors.index)
    if len(common) < MIN_FACTOR_PERIODS:
        raise DataError(
            f"The factors share {len(common)} dates with the run from {run.nav.index[1]:%Y-%m-%d}. "
            f"Give a file that shares at least {MIN_FACTOR_PERIODS}."
        )
    lead = (legs.own - legs.equal).loc[common].to_numpy()
    design = np.column_stack([np.ones(len(common)), factors.loc[common]])
    inverse = np.linalg.pinv(design.T @ design / len(common))
    loading = inverse @ design.T @ lead / len(common)
    spread = long_run_covariance(design * (lead - design @ loading)[:, None])
    error = np.sqrt(np.diag(inverse @ spread @ inverse) / len(common))
    columns = {
        "loading": np.append(np.nan, loading[1:]),
        "t": loading / np.where(error > 0, error, np.nan),
        "a_year": loading * design.mean(axis=0) * year,
    }
    table = pd.DataFrame(columns, ["alpha", *factors.columns])
    table.attrs["span"] = f"{str(common[0])[:10]} to {str(common[-1])[:10]}"
    return table


def fixed_mix(run: Run, market: Market, weights: Mapping[str, float]) -> pd.Series:
    """The NAV of a second benchmark, such as 60/40, over a run's days and on its schedule."""
    first, last = run.nav.index[[0, -1]]
    market = market.select(weights)
    late = market.table().loc[:first].isna().all() | market.table().loc[last:].isna().all()
    if late.any():
        raise DataError(
            f"The benchmark's {late.idxmax()} lacks prices for part of {first:%Y-%m-%d} to "
            f"{last:%Y-%m-%d}. Change the benchmark, or the spec's start or end."
        )
    cost = run.settings.cost_bps if np.isscalar(run.settings.cost_bps) else DEFAULT_COST_BPS
    settings = Settings(run.settings.every, cost, run.nav.index[1], seed=run.settings.seed)
    sleeves, tape = [Sleeve(lambda view: weights)], Tape(market.until(last), settings)
    return Run(sleeves, tape, simulate(sleeves, tape)).nav.asof(run.nav.index)


def at_volatility_of(run: Run, nav: pd.Series) -> pd.Series:
    """A benchmark mixed with cash, or levered at the cash rate, until it swings as the run did."""
    rate, year = run.market.cash_rate, run.market.days_per_year
    cash = 0.0 if rate is None else metrics.daily_rate(rate[run.record.first_row :], year)
    excess = metrics.daily_returns(nav.to_numpy()) - cash
    scale = np.std(run.returns.to_numpy() - cash) / excess.std()
    return pd.Series(nav.iloc[0] * np.cumprod(np.append(1, 1 + cash + scale * excess)), nav.index)
