"""`tb.sweep`: every variant of a rule, from one start and against one benchmark."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tarebook.calendar import DateLike
from tarebook.display import card, formatted
from tarebook.errors import RuleError
from tarebook.harness.backtest import Rule, prepare
from tarebook.harness.engine import first_decision
from tarebook.harness.grid import Grid, naming
from tarebook.harness.holdout import guard
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.trials import Outcome, Recorder, outcome_of, shown
from tarebook.harness.watch import Watch
from tarebook.harness.workers import map_tasks
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Strategy, name_of
from tarebook.text import counted, labelled, with_notes
from tarebook.verdict.alpha import AlphaBeta, alpha_beta
from tarebook.workspace.trials import current_ledger

if TYPE_CHECKING:
    from tarebook.figures import Picture

ROWS_SHOWN, LINES_DRAWN = 10, 200
# Another machine's rounding may move a day's return by less than this.
ROUNDING = 1e-9
MEASURES = ["growth", "sharpe", "max_drawdown", "active_return", *AlphaBeta._fields, "turnover"]
DOLLARS = {"refused": "${:,.0f}", "unfilled": "${:,.0f}"}


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """`returns` has a column a variant. `resumed` counts those taken from an interrupted sweep."""

    grid: Grid
    tape: Tape
    equal_weight: Run
    benchmark_run: Run
    scores_read: set[str]
    later_knowledge: tuple[str, ...]
    returns: pd.DataFrame
    measures: pd.DataFrame
    opened: bool
    resumed: int

    @property
    def market(self) -> Market:
        return self.tape.market

    @property
    def name(self) -> str:
        return name_of(self.grid.sleeves)

    @property
    def benchmark_returns(self) -> pd.Series:
        return self.benchmark_run.returns

    @property
    def benchmark_name(self) -> str:
        return self.tape.settings.benchmark_name

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row a variant: its parameters and measures. The last two are dollars of orders."""
        returns, benchmark = self.returns.to_numpy(), self.benchmark_returns.to_numpy()
        cash, per_year = self.market.cash_returns[-len(returns) :], self.market.days_per_year
        navs = (np.append(1, np.cumprod(1 + own)) for own in returns.T)
        measures = pd.DataFrame(map(self.equal_weight.performance_of, navs), self.returns.columns)
        measures = measures.join(self.measures).assign(
            active_return=(returns.mean(axis=0) - benchmark.mean()) * per_year,
            **alpha_beta(returns, benchmark, cash, per_year)._asdict(),
        )[[*MEASURES, *DOLLARS]]
        params = pd.DataFrame(
            [
                {name: shown(x, name) for name, x in one.items()}
                for one in self.grid.variants.values()
            ],
            measures.index,
        ).rename(columns={name: f"{name}_param" for name in measures})
        return formatted(params.join(measures), DOLLARS | dict.fromkeys(params, "{}"))

    @property
    def notes(self) -> list[str]:
        luck = "The best of many variants may be ahead by luck alone. tb.judge allows for that."
        return [*self.market.notes, luck]

    def run(self, label: str) -> Run:
        """One variant in full, with its fills. It is run again, as a sweep keeps only returns."""
        run = self.grid.run(label, self.tape, self.equal_weight.record.first_row, audit=True)
        if not np.allclose(run.returns, self.returns[label], rtol=0, atol=ROUNDING):
            raise RuleError(
                f"{label} no longer gives the returns that it gave in the sweep. Something that "
                "the rule reads has changed, or it draws unseeded random numbers. Sweep again."
            )
        return run

    def figure(self) -> "Picture":
        """Each variant's running lead. Of very many, an even spread from the worst to the best."""
        from tarebook import figures

        figure, axes = figures.new_figure(labelled(self._heading(), self.market.simulated))
        ranked = self.returns.sum().to_numpy().argsort()
        drawn = ranked[np.unique(np.linspace(0, len(ranked) - 1, LINES_DRAWN).astype(int))]
        leads = self.returns.iloc[:, drawn].sub(self.benchmark_returns, axis=0).cumsum()
        axes.plot(leads.index, leads.to_numpy(), color="#999999", linewidth=0.6, alpha=0.6)
        best = figures.literal(f"furthest ahead: {leads.columns[-1]}")
        axes.plot(leads.iloc[:, -1], color=figures.COLOURS[0], label=best)
        axes.axhline(0, label=figures.literal(self.benchmark_name), **figures.BASELINE)
        axes.set_ylabel("Daily leads over the benchmark, summed")
        figures.tick_percents(axes.yaxis)
        axes.legend(frameon=False, loc="upper left")
        return figure

    def __dir__(self) -> list[str]:
        inner = {"grid", "measures", "opened", "scores_read", "tape"}
        return [name for name in super().__dir__() if name not in inner]

    def __repr__(self) -> str:
        return with_notes(self._heading(), str(self._best()), notes=self.notes)

    def _repr_html_(self) -> str:
        return card(self._heading(), self.figure(), self._best()._repr_html_(), self.notes)

    def _heading(self) -> str:
        days, variants = self.returns.index, counted(self.returns.shape[1], "variant")
        return f"{variants} of {self.name}, {days[0]:%Y-%m-%d} to {days[-1]:%Y-%m-%d}"

    def _best(self) -> pd.DataFrame:
        best = self.table.sort_values("information_ratio", ascending=False, kind="stable")
        columns = ["information_ratio", "alpha", "beta", "growth", "max_drawdown", "turnover"]
        best = best.head(ROWS_SHOWN)[[*columns, *DOLLARS]]
        heading = f"Best {len(best)} of {len(self.table):,}"
        return formatted(best.rename_axis(columns=heading), DOLLARS)


def sweep(
    rule: Rule,
    market: Market,
    grid: Mapping[str, Iterable[Any]],
    *,
    params: Mapping[str, Any] | None = None,
    workers: Any = None,
    holdout: DateLike | None = None,
    open_holdout: bool = False,
    **settings: Any,
) -> Sweep:
    """Run every combination of the `grid`'s values, from the first day on which all can decide.

    `workers` is None for this machine's cores when that pays, a number of processes, a
    dask.distributed Client or a scheduler's address. The rest is as in `backtest`. In a workspace
    each variant is entered in the trial ledger, from which an interrupted sweep resumes.

    >>> tb.sweep("momentum", market, {"top": [3, 5, 10]}).table
    """
    sleeves, tape = prepare(rule, market, params or {}, settings)
    variants = Grid(sleeves, grid)
    tape, opened = guard(tape, name_of(sleeves), holdout, open_holdout)
    tape.market.require_sound()
    recorder = Recorder(current_ledger(), sleeves, opened)
    watch = Watch(sleeves)
    with watch.aside():
        labels, first_row = list(variants.variants), _common_start(variants, tape)
    first = variants.run(labels[0], tape, first_row)
    returns, measures = np.empty((len(labels), len(first.returns))), {}
    rows = dict(zip(labels, returns, strict=True))
    with recorder.sweep(variants, first) as earlier:
        for label, outcome in earlier:
            rows[label][:], measures[label] = outcome
        resumed, left = len(measures) - 1, [label for label in labels if label not in measures]
        job = (variants, tape, first_row)
        tasks = map_tasks(
            _outcome, job, left, workers=workers, label="Variants", before=resumed + 1
        )
        with closing(tasks) as outcomes:
            for label, outcome in zip(left, outcomes, strict=True):
                rows[label][:], measures[label] = outcome
                recorder.add(label, outcome)
    table = pd.DataFrame(returns.T, first.returns.index, labels, copy=False)
    measured = pd.DataFrame([measures[label] for label in labels], labels)
    # A variant may name its scores in a parameter.
    named = {
        x for values in variants.values.values() for x in values.values() if isinstance(x, str)
    }
    scores = first.scores_read | (named & set(tape.market.scores))
    beside = first.equal_weight, first.benchmark_run
    later = tuple(dict.fromkeys([*first.later_knowledge, *watch.added_by(variants.values, tape)]))
    done = Sweep(variants, tape, *beside, scores, later, table, measured, opened, resumed)
    return recorder.keep(done)


def _common_start(grid: Grid, tape: Tape) -> int:
    """The first row on which every variant has warmed up."""
    latest = 0
    # Grids mostly ascend, so the longest warm-up tends to come last.
    for label in reversed(grid.variants):
        with naming(label):
            strategy = partial(
                Strategy, grid.sleeves_of(label), tape.market, tape.settings, audit=False
            )
            if (
                latest
                and (asked := strategy()).decide(latest - 1) is not None
                and not asked.warming_up
            ):
                continue
            row, _ = first_decision(strategy(), tape)
        if tape.settings.start is not None:
            return row
        latest = max(latest, row)
    return latest


def _outcome(job: tuple[Grid, Tape, int], label: str) -> Outcome:
    grid, tape, first_row = job
    return outcome_of(grid.run(label, tape, first_row))
