"""Does a result survive other trading days?

These runs test one result and offer nothing to choose from, so they are not counted as trials.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.harness.engine import simulate
from tarebook.harness.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.workers import map_tasks


def lead_of(run: Run) -> dict[str, float]:
    return metrics.lead((run.returns - run.benchmark_returns).to_numpy(), run.market.days_per_year)


def by_rebalance_day(run: Run, workers: object = None) -> pd.Series:
    """The lead had both legs traded on each other trading day of the month, or of the week.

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
    leads = map_tasks(_lead_on, run, schedules, workers=workers, label="Rebalance days")
    return pd.Series(list(leads), pd.Index(numbers, name=f"trading day of the {every}"))


def _lead_on(run: Run, days: np.ndarray) -> float:
    tape = Tape(run.market, replace(run.settings, every=days))
    moved = Run(run.sleeves, tape, simulate(run.sleeves, tape, run.record.first_row))
    return lead_of(moved)["active_return"]
