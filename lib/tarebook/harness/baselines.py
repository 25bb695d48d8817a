"""Benchmarks beyond equal weight: a fixed mix, and any NAV at a run's own volatility."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.book.costs import DEFAULT_COST_BPS
from tarebook.book.settings import Settings
from tarebook.errors import DataError
from tarebook.harness.engine import simulate
from tarebook.harness.run import Run
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve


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
