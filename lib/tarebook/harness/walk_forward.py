"""`tb.walk_forward`: choose a variant on past days, trade it on the next ones, and repeat."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.errors import TarebookError
from tarebook.harness.backtest import Rule
from tarebook.harness.counting import code_of, record_run
from tarebook.harness.engine import simulate
from tarebook.harness.run import Run
from tarebook.harness.sweep import Sweep, sweep
from tarebook.market.market import Market
from tarebook.market.view import MarketView
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.study_plan import StudyPlan

DEFAULTS = StudyPlan()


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


class _Switching:
    """A rule that is, from each of `days` on, one sleeve's rule with that period's parameters."""

    def __init__(self, days: np.ndarray, chosen: Sequence[Sleeve]) -> None:
        self.days, self.chosen = days, chosen
        self.__name__ = f"{chosen[0].name} (walk-forward)"
        # The engine works out holdings only for a rule whose signature asks for them.
        wants_held = "held" in inspect.signature(chosen[0].rule).parameters
        self.__signature__ = inspect.signature(
            (lambda view, held: 0) if wants_held else lambda view: 0
        )

    def __call__(self, view: MarketView, **held: np.ndarray) -> Any:
        sleeve = self.chosen[self.days.searchsorted(view.today.to_datetime64(), "right") - 1]
        return sleeve.rule(view, **sleeve.params, **held)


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
    """Every `test` days, switch to the variant with the best information ratio over `train` days.

    Training stops `gap` days short of the test. Without a gap, the holdings that won the last
    training days would be carried into the test, and their luck with them. An `anchored` training
    period always starts on the first day. The other keywords are those of `sweep`.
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
    scheduled = np.append(tape.scheduled - offset, len(dates))
    later = scheduled[scheduled.searchsorted(range(train + gap + test, len(dates), test))]
    edges = np.unique([train + gap, *later, len(dates)])
    returns, benchmark = runs.returns.to_numpy(), runs.benchmark_returns.to_numpy()
    periods = []
    for start, end in pairwise(edges):
        days = slice(0 if anchored else start - gap - train, start - gap)
        active = returns[days] - benchmark[days, None]
        best = (active.mean(axis=0) / np.maximum(active.std(axis=0), 1e-12)).argmax()
        lead = metrics.lead(active[:, best], runs.market.days_per_year)["active_return"]
        span = dates[[days.start, days.stop - 1, start, end - 1]]
        periods.append((*span, runs.returns.columns[best], lead))
    columns = ["train_start", "train_end", "test_start", "test_end", "variant", "train_active"]
    choices = pd.DataFrame(periods, columns=columns)

    decided = runs.market.dates[offset + edges[:-1] - 1]
    by_sleeve = zip(*map(runs.grid.sleeves_of, choices.variant), strict=True)
    sleeves = [replace(each[0], rule=_Switching(decided, each), params={}) for each in by_sleeve]
    run = WalkForward(sleeves, tape, simulate(sleeves, tape, offset + train + gap), choices, runs)
    record_run(run, code_of(runs.grid.sleeves), opened=runs.opened)
    tested = np.split((run.returns - run.benchmark_returns).to_numpy(), edges[1:-1] - edges[0])
    choices["test_active"] = [
        metrics.lead(x, runs.market.days_per_year)["active_return"] for x in tested
    ]
    return run
