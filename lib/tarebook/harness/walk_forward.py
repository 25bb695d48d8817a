"""`tb.walk_forward`: choose a variant on past days, trade it on the next ones, and repeat."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from tarebook.display import formatted
from tarebook.errors import TarebookError
from tarebook.harness.backtest import Rule
from tarebook.harness.engine import simulate
from tarebook.harness.results.run import Run
from tarebook.harness.sweep import Sweep, sweep
from tarebook.harness.trials import Recorder
from tarebook.market.market import Market
from tarebook.verdict.alpha import alpha_beta
from tarebook.workspace.study_plan import StudyPlan
from tarebook.workspace.trials import current_ledger

DEFAULTS = StudyPlan()
MEASURES = ["train_alpha", "train_active", "test_alpha", "test_active"]


@dataclass(frozen=True, eq=False, repr=False)
class WalkForward(Run):
    """One book over all the test periods. `choices` has a row for each."""

    choices: pd.DataFrame
    sweep: Sweep

    @property
    def notes(self) -> list[str]:
        chosen = self.choices.variant
        switches = (chosen != chosen.shift()).sum() - 1
        return [
            f"Out of sample: {len(chosen)} choices among {len(self.sweep.grid.variants):,} "
            f"variants. Switches, each paid for: {switches}.",
            *super().notes,
        ]


def walk_forward(
    rule: Rule,
    market: Market,
    grid: Mapping[str, Iterable[Any]],
    *,
    train: int = DEFAULTS.train,
    test: int = DEFAULTS.test,
    gap: int = DEFAULTS.gap,
    anchored: bool = False,
    **keywords: Any,
) -> WalkForward:
    """Every `test` days, switch to the variant whose alpha was steadiest over `train` days.

    Training stops `gap` days short of the test. Without a gap, the holdings that won the last
    training days would be carried into the test, and their luck with them. An `anchored` training
    period always starts on the first day. The other keywords are those of `sweep`.

    >>> tb.walk_forward("momentum", market, {"top": [3, 5, 10]}).choices
    """
    for name, days, least in (("train", train, 2), ("test", test, 1), ("gap", gap, 0)):
        if not isinstance(days, Integral) or days < least:
            raise TarebookError(f"{name} is a whole number of days from {least}, not {days!r}.")
    return walk(sweep(rule, market, grid, **keywords), train, test, gap, anchored)


def walk(runs: Sweep, train: int, test: int, gap: int, anchored: bool) -> WalkForward:
    """Walk forward through a sweep that has been run."""
    tape, dates, offset = runs.tape, runs.returns.index, runs.equal_weight.record.first_row
    if train + gap >= len(dates):
        raise TarebookError(
            f"The variants ran for {len(dates):,} days, which leaves none to test on after "
            f"train={train} and gap={gap}. Shorten them, or give more data."
        )
    # A switch is an ordinary rebalance, so each later period opens on a scheduled day.
    scheduled = np.append(runs.equal_weight.record.scheduled - offset, len(dates))
    later = scheduled[scheduled.searchsorted(range(train + gap + test, len(dates), test))]
    edges = np.unique([train + gap, *later, len(dates)])
    returns, benchmark = runs.returns.to_numpy(), runs.benchmark_returns.to_numpy()
    cash, per_year = runs.market.cash_returns[offset:], runs.market.days_per_year

    def measured(own: np.ndarray, other: np.ndarray, days: slice) -> tuple[float, float]:
        """Alpha, and the plain return above the benchmark."""
        return alpha_beta(own, other, cash[days], per_year).alpha, (own - other).mean() * per_year

    periods, trained = [], []
    for start, end in pairwise(edges):
        days = slice(0 if anchored else start - gap - train, start - gap)
        ratios = alpha_beta(returns[days], benchmark[days], cash[days], per_year).information_ratio
        best = np.nan_to_num(ratios).argmax()
        span = dates[[days.start, days.stop - 1, start, end - 1]]
        periods.append((*span, runs.returns.columns[best]))
        trained.append(measured(returns[days, best], benchmark[days], days))
    columns = ["train_start", "train_end", "test_start", "test_end", "variant"]
    choices = formatted(pd.DataFrame(periods, columns=columns), "{:+.2%}")

    chosen = choices.variant.set_axis(offset + edges[:-1])
    switches = {row: runs.grid.sleeves_of(x) for row, x in chosen[chosen != chosen.shift()].items()}
    first_row = min(switches)
    record = simulate(switches.pop(first_row), tape, first_row, switches=switches)
    record = replace(record, later_knowledge=runs.later_knowledge)
    sleeves = [replace(x, label=f"{x.name} (walk-forward)") for x in runs.grid.sleeves]
    run = WalkForward(sleeves, tape, record, choices, runs)
    Recorder(current_ledger(), runs.grid.sleeves, runs.opened).add_run(run)
    pair = np.array([run.returns, run.benchmark_returns])
    parts = zip(np.split(pair, edges[1:-1] - edges[0], axis=1), pairwise(edges), strict=True)
    tested = [measured(own, other, slice(*days)) for (own, other), days in parts]
    choices[MEASURES] = np.hstack([trained, tested])
    return run
