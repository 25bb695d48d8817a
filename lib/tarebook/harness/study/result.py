"""A study: what it promised, what came of it, and how well that holds up."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import as_day
from tarebook.display import card, formatted
from tarebook.harness.backtest import backtest
from tarebook.harness.holdout import first_hidden_day
from tarebook.harness.plan import Plan
from tarebook.harness.results.run import Run
from tarebook.harness.study import robustness
from tarebook.harness.sweep import Sweep
from tarebook.harness.walk_forward import WalkForward
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.text import counted, jsonable, with_notes
from tarebook.verdict.verdict import BEATS, LEVEL, NO_EVIDENCE, UNCHECKED, Verdict
from tarebook.workspace.spec import Spec
from tarebook.workspace.study_plan import StudyPlan


@dataclass(frozen=True)
class Question:
    """What is to be studied. `keywords` are those of `tb.backtest`; `plan` is its spec, if any."""

    name: str
    hypothesis: str
    terms: StudyPlan
    sleeves: Sequence[Sleeve]
    keywords: Mapping[str, Any]
    plan: Plan | None = None

    @classmethod
    def of(cls, plan: Plan, **overrides: Any) -> "Question":
        name, spec = plan.file.name, plan.file.spec
        return cls(name, spec.hypothesis, spec.study, plan.sleeves, plan.keywords | overrides, plan)

    @property
    def key(self) -> str:
        """Its name in the record, where a rule must not pass for the spec of the same name."""
        return self.name if self.plan else f"{self.name}()"

    @property
    def promise(self) -> dict[str, Any]:
        """What must be fixed before any result is seen."""
        terms = self.terms.model_dump(mode="json", exclude={"grid"})
        return {
            "hypothesis": self.hypothesis,
            "pass mark": terms["pass_mark"],
            "holdout": terms["holdout"],
            "walk-forward": [terms[key] for key in ("train", "test", "gap", "anchored")],
        }

    def hidden_from(self, market: Market) -> np.datetime64 | None:
        """The holdout's first day, if the run would reach it."""
        day, end = first_hidden_day(self.terms.holdout), self.keywords.get("end")
        return day if day is not None and day <= market.between(None, end).dates[-1] else None

    def backtest(self, market: Market, **overrides: Any) -> Run:
        keywords = {**self.keywords, "holdout": self.terms.holdout, **overrides}
        return backtest(self.sleeves, market, **keywords)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A rule put to its pass mark. `run` is the rule as written, on the days before any holdout.

    `opened` has a verdict for each holdout that was ever opened on these names, by its first day,
    or None if the data lacks those days. `baselines` has the NAV of each further benchmark.

    >>> study = tb.study("momentum")
    >>> study.label, study.checks, study.walk.choices
    """

    question: Question
    run: Run
    verdict: Verdict
    walk: WalkForward | None
    walk_verdict: Verdict | None
    opened: dict[str, Verdict | None]
    hidden_from: np.datetime64 | None
    stamps: list[str]
    baselines: dict[str, pd.Series]
    attribution: pd.DataFrame | None
    _workers: Any

    @property
    def name(self) -> str:
        return self.question.name

    @property
    def spec(self) -> Spec | None:
        return self.question.plan.file.spec if self.question.plan else None

    @property
    def holdout(self) -> np.datetime64 | None:
        """The first day of the holdout that `held_out` is about, or else of the sealed one."""
        scored = {day: verdict.alpha for day, verdict in self.opened.items() if verdict}
        return as_day(min(scored, key=scored.__getitem__)) if scored else self.hidden_from

    @property
    def held_out(self) -> dict[str, Any] | None:
        """The verdict on the opened holdout, or on the worst of several, as a dict."""
        verdict = self.opened.get(str(self.holdout))
        return verdict.to_dict() if verdict else None

    @property
    def checks(self) -> pd.DataFrame:
        """Each part of the pass mark: what was found, what was needed, and whether it was met."""
        return self._checks(passing=[BEATS])

    @property
    def passed(self) -> bool:
        return bool(self.checks.met.all())

    @property
    def label(self) -> str:
        """The verdict's label, except that `beats` and `unchecked` need the whole pass mark."""
        if self.verdict.label not in (BEATS, UNCHECKED) or self.passed:
            return self.verdict.label
        return UNCHECKED if self._checks([BEATS, UNCHECKED]).met.all() else NO_EVIDENCE

    @property
    def answer(self) -> str:
        own = self.verdict
        alphas = [
            f"{verdict.alpha:+.2%} {where} (p = {verdict.p_value:.3f})"
            for where, verdict in self._verdicts.items()
        ]
        if self.held_out:
            alphas.append(f"{self.held_out['alpha']:+.2%} in the holdout")
        sentences = [
            "SIMULATED data." * own.simulated,
            f"{self.label.capitalize()}: {self.name} {'meets' if self.passed else 'misses'} its "
            f"pass mark, with {counted(own.trials, 'trial')} counted.",
            f"Its alpha a year against {own.against}, after costs, was {', '.join(alphas)}.",
            f"It grew {own.growth:.2%} a year, and {own.against} {own.benchmark_growth:.2%}.",
            f'The researcher vouches: "{own.vouch}"' * bool(own.vouch),
            "The report is stamped." * bool(self.stamps),
        ]
        return " ".join(filter(None, sentences))

    @cached_property
    def neighbours(self) -> pd.DataFrame | None:
        """The grid's variants within one step of the rule's own value of every parameter."""
        if self.walk is None:
            return None
        runs = self.walk.sweep
        steps = np.indices([len(x) for x in runs.grid.values.values()]).reshape(-1, len(runs.table))
        own = [_place(runs, name) for name in runs.grid.values]
        near = [abs(step - at) <= 1 for step, at in zip(steps, own, strict=True) if at is not None]
        return runs.table[np.all(near, axis=0)] if near else runs.table

    @cached_property
    def rebalance_days(self) -> pd.Series:
        """The alpha had it traded on each other day of the month or week."""
        return robustness.by_rebalance_day(self.run, self._workers)

    @cached_property
    def random_portfolios(self) -> pd.DataFrame:
        """The alpha and turnover of books that trade as it did, but in names drawn by lot."""
        count = self.question.terms.random_portfolios
        return robustness.random_portfolios(self.run, count, self._workers)

    def to_dict(self) -> dict[str, Any]:
        market = self.run.market
        return {
            "spec": self.name,
            "hypothesis": self.question.hypothesis,
            "verdict": self.label,
            "passed": self.passed,
            "answer": self.answer,
            "data": repr(market),
            "last_day": str(market.dates[-1]),
            "snapshot": market.snapshot,
            "simulated": market.simulated,
            "stamps": self.stamps,
            "information_ratio": jsonable(self.verdict.information_ratio),
            "break_even_bps": jsonable(self.run.break_even_bps),
            "as_written": self.verdict.to_dict(),
            "walk_forward": self.walk_verdict and self.walk_verdict.to_dict(),
            "holdout": self.held_out,
        }

    @property
    def _verdicts(self) -> dict[str, Verdict]:
        both = {"as written": self.verdict, "walking forward": self.walk_verdict}
        return {where: verdict for where, verdict in both.items() if verdict}

    def _checks(self, passing: list[str]) -> pd.DataFrame:
        mark, rows = self.question.terms.pass_mark, {}
        level, least_alpha = min(mark.p_value, LEVEL), mark.active_return
        for where, verdict in self._verdicts.items():
            met = verdict.label in passing and verdict.p_value <= level
            found = f"{verdict.label}, p = {verdict.p_value:.3f}"
            rows[f"Verdict, {where}"] = (found, f"{BEATS}, p <= {level:g}", met)
        held_out = {f"in the holdout from {day}": verdict for day, verdict in self.opened.items()}
        for where, scored in (self._verdicts | held_out).items():
            found = f"{scored.alpha:+.2%}" if scored else "not in this data"
            met = scored is not None and scored.alpha > least_alpha
            rows[f"Alpha a year, {where}"] = (found, f"above {least_alpha:.2%}", met)
        return formatted(pd.DataFrame(rows.values(), list(rows), ["found", "needed", "met"]))

    def __repr__(self) -> str:
        return with_notes(self.answer, repr(self.checks), notes=self.stamps)

    def _repr_html_(self) -> str:
        return card(self.answer, self.run.figure(), self.checks._repr_html_(), self.stamps)


def _place(runs: Sweep, name: str) -> int | None:
    """Where the rule's own value of a parameter lies in the grid, or the nearest if none is it."""
    values = list(runs.grid.values[name].values())
    for sleeve in runs.grid.sleeves:
        declared = inspect.signature(sleeve.rule).parameters.get(name)
        own = sleeve.params.get(name, declared and declared.default)
        if own in values:
            return values.index(own)
        if all(isinstance(value, int | float) for value in (own, *values)):
            return int(np.abs(np.subtract(values, own)).argmin())
    return None
