"""A study: what it promised, what came of it, and how well that holds up."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tarebook.calendar import as_day
from tarebook.display import card, formatted
from tarebook.errors import TarebookError
from tarebook.harness import holdout, robustness
from tarebook.harness.attribution import attribution
from tarebook.harness.backtest import Rule, backtest, prepare
from tarebook.harness.baselines import at_volatility_of, fixed_mix
from tarebook.harness.chance import random_portfolios
from tarebook.harness.judge import judge
from tarebook.harness.plan import Plan
from tarebook.harness.run import Run
from tarebook.harness.sweep import Sweep, sweep
from tarebook.harness.trials import names_of
from tarebook.harness.walk_forward import WalkForward, walk
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.text import counted, jsonable, with_notes
from tarebook.verdict.verdict import BEATS, NO_EVIDENCE, Verdict
from tarebook.workspace.frozen import pins
from tarebook.workspace.record import Entry, Names, key_of
from tarebook.workspace.spec import Spec
from tarebook.workspace.study_plan import StudyPlan
from tarebook.workspace.version import described

if TYPE_CHECKING:
    from tarebook.workspace.trial_ledger import Ledger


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

    @classmethod
    def about(
        cls, rule: Rule, market: Market, hypothesis: str, terms: StudyPlan, keywords: dict[str, Any]
    ) -> "Question":
        settings = {name: value for name, value in keywords.items() if name != "params"}
        sleeves, _ = prepare(rule, market, keywords.get("params") or {}, settings)
        return cls(name_of(sleeves), hypothesis, terms, sleeves, settings)

    @property
    def key(self) -> str:
        """Its name in the record, where a rule must not pass for the spec of the same name."""
        return self.name if self.plan else f"{self.name}()"

    @property
    def promise(self) -> dict[str, Any]:
        """What must be fixed before any result is seen."""
        terms = self.terms.model_dump(mode="json")
        return {
            "hypothesis": self.hypothesis,
            "pass mark": terms["pass_mark"],
            "holdout": terms["holdout"],
            "walk-forward": [terms[key] for key in ("train", "test", "gap", "anchored")],
        }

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
        return self.question.plan and self.question.plan.file.spec

    @property
    def holdout(self) -> np.datetime64 | None:
        """The first day of the holdout that `held_out` is about, or else of the sealed one."""
        scored = {day: verdict.active_return for day, verdict in self.opened.items() if verdict}
        return as_day(min(scored, key=scored.__getitem__)) if scored else self.hidden_from

    @property
    def held_out(self) -> dict[str, Any] | None:
        """The verdict on the opened holdout, or on the worst of several, as a dict."""
        verdict = self.opened.get(str(self.holdout))
        return verdict.to_dict() if verdict else None

    @property
    def checks(self) -> pd.DataFrame:
        """Each part of the pass mark: what was found, what was needed, and whether it was met."""
        mark, rows = self.question.terms.pass_mark, {}
        for where, verdict in self._verdicts.items():
            met = verdict.label == BEATS and verdict.p_value <= mark.p_value
            found = f"{verdict.label}, p = {verdict.p_value:.3f}"
            rows[f"Verdict, {where}"] = (found, f"{BEATS}, p <= {mark.p_value:g}", met)
        held_out = {f"in the holdout from {day}": verdict for day, verdict in self.opened.items()}
        for where, scored in (self._verdicts | held_out).items():
            found = f"{scored.active_return:+.2%}" if scored else "not in this data"
            met = scored is not None and scored.active_return > mark.active_return
            rows[f"Lead a year, {where}"] = (found, f"above {mark.active_return:.2%}", met)
        return formatted(pd.DataFrame(rows.values(), list(rows), ["found", "needed", "met"]))

    @property
    def passed(self) -> bool:
        return bool(self.checks.met.all())

    @property
    def label(self) -> str:
        """The verdict's label, except that `beats` needs the whole pass mark."""
        own = self.verdict.label
        return NO_EVIDENCE if own == BEATS and not self.passed else own

    @property
    def answer(self) -> str:
        own = self.verdict
        leads = [
            f"{verdict.active_return:+.2%} {where} (p = {verdict.p_value:.3f})"
            for where, verdict in self._verdicts.items()
        ]
        if self.held_out:
            leads.append(f"{self.held_out['active_return']:+.2%} in the holdout")
        simulated = "SIMULATED data. " if own.simulated else ""
        stamped = " The report is stamped." if self.stamps else ""
        return (
            f"{simulated}{self.label.capitalize()}: {self.name} "
            f"{'meets' if self.passed else 'misses'} its pass mark, with "
            f"{counted(own.trials, 'trial')} counted. Its lead a year over {own.against} after "
            f"costs was {', '.join(leads)}.{stamped}"
        )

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
        """The lead had it traded on each other day of the month or week."""
        return robustness.by_rebalance_day(self.run, self._workers)

    @cached_property
    def random_portfolios(self) -> pd.DataFrame:
        """The lead and turnover of books that trade as it did, but in names drawn by lot."""
        return random_portfolios(self.run, self.question.terms.random_portfolios, self._workers)

    def to_dict(self) -> dict[str, Any]:
        market = self.run.market
        return {
            "spec": self.name,
            "hypothesis": self.question.hypothesis,
            "verdict": self.label,
            "passed": self.passed,
            "answer": self.answer,
            "data": repr(market),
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

    def __repr__(self) -> str:
        return with_notes(self.answer, repr(self.checks), notes=self.stamps)

    def _repr_html_(self) -> str:
        return card(self.answer, self.run.figure(), self.checks._repr_html_(), self.stamps)


def run_study(
    ledger: "Ledger | None",
    question: Question,
    market: Market,
    *,
    stand_ins: Mapping[str, Any],
    benchmark: Market | None = None,
    factors: Sequence[Any] = (),
    open_holdout: bool = False,
    workers: Any = None,
) -> Study:
    """`stand_ins` names what was given in place of the spec's own data or terms.

    `benchmark` has the second benchmark's prices, where `market` does not.
    """
    name, day = question.name, holdout.first_hidden_day(question.terms.holdout)
    if not question.hypothesis.strip():
        where = f" in {question.plan.file.path}" if question.plan else ""
        raise TarebookError(f'Before a study runs, write hypothesis = "..."{where}.')
    last = market.between(None, question.keywords.get("end")).dates[-1]
    day = day if day is not None and day <= last else None
    if open_holdout and day is None:
        raise TarebookError(
            f"{name} has no holdout to open before {last}. Set holdout = YYYY-MM-DD in its [study]."
        )
    stamps: list[str] = []
    if ledger:
        stamps = _broken_promises(ledger, question)
        promised = ledger.note("promise", spec=question.key, promise=question.promise)["key"]
        pinned = question.plan and _pins(question.plan)

    run = question.backtest(market)
    # What can fail on a user's file comes before the long work, and before the holdout is spent.
    baselines = _baselines(run, question.terms, benchmark or market)
    explained = attribution(run, *factors) if factors else None
    walked = walk_through(question, market, workers)
    names, opening = names_of(run.market, run.sleeves), day if open_holdout else None
    spans = _opened_spans(ledger, question, names, opening)
    held_out = run_holdouts(ledger, question, market, names, spans, opening)
    # Only now is every trial on record, so that the same study again gives the same verdict.
    verdict, walk_verdict = judge(run), judge(walked) if walked else None
    opened = {first: judge(book) if book else None for first, book in held_out.items()}
    if seen := [as_day(first) for first in (day, *spans) if first is not None]:
        stamps += holdout.stamps(names, min(seen), opened=open_holdout)
    study = Study(
        question,
        run,
        verdict,
        walked,
        walk_verdict,
        opened,
        day,
        stamps,
        baselines,
        explained,
        workers,
    )
    if ledger:
        ledger.note(
            "study",
            spec=question.key,
            promised=promised,
            result=study.to_dict(),
            pins=pinned,
            stand_ins={name: _portable(value) for name, value in stand_ins.items()},
            names=names,
            fingerprint=market.fingerprint,
            last_day=str(market.dates[-1]),
            holdouts=spans,
            version=described(),
        )
    return study


def walk_through(question: Question, market: Market, workers: Any) -> WalkForward | None:
    terms = question.terms
    if not terms.grid:
        return None
    keywords = {**question.keywords, "holdout": terms.holdout, "workers": workers}
    runs = sweep(question.sleeves, market, terms.grid, **keywords)
    return walk(runs, terms.train, terms.test, terms.gap, terms.anchored)


def run_holdouts(
    ledger: "Ledger | None",
    question: Question,
    market: Market,
    names: Names,
    spans: Mapping[str, str | None],
    opening: np.datetime64 | None = None,
) -> dict[str, Run | None]:
    """A new book over each span of opened days, or None where the data has none of them."""
    books: dict[str, Run | None] = dict.fromkeys(spans)
    for first, last in spans.items():
        if not market.dates[0] < as_day(first) <= market.dates[-1]:
            continue
        looks = ledger.openings(names) if ledger else []
        seen = {x for look in looks if look["last_day"] >= first for x in look["names"].symbols}
        # Scoring is a look at any symbol for which these days had not been opened.
        if first == str(opening) or not seen.issuperset(names.symbols):
            rule, spec = name_of(question.sleeves), question.name if question.plan else None
            holdout.record_opening(rule, names, first, market.between(None, last).dates[-1], spec)
        books[first] = question.backtest(
            market, start=first, end=last, open_holdout=holdout.ON_RECORD
        )
    return books


def earned(ledger: "Ledger", plan: Plan, market: Market | None = None) -> dict[str, Any] | None:
    """The newest study of the spec as it stands, on its own terms and data, as a dict.

    Its data is `market`, if that is given. A study from before a holdout was opened is out of date.
    """
    question, pinned = Question.of(plan), _pins(plan)["digest"]
    for study in reversed(ledger.studies()):
        if (study.get("pins") or {}).get("digest") == pinned and _has_own_data(study, market):
            spans = _opened_spans(ledger, question, ledger.names()[study["names"]], None)
            return study["result"] if spans.keys() <= study["holdouts"].keys() else None
    return None


def benchmark_weights(terms: StudyPlan) -> dict[str, float]:
    named = terms.benchmark or {}
    return {named: 1.0} if isinstance(named, str) else named


def _has_own_data(study: Entry, market: Market | None) -> bool:
    if study["stand_ins"].keys() - {"data"}:
        return False
    # Yahoo revises, so any later pull of the spec's own symbols is the same data.
    own = not study["stand_ins"]
    if market is None or (own and market.snapshot and study["result"]["snapshot"]):
        return own
    if market.dates[0] > as_day(study["last_day"]):
        return False
    return market.until(study["last_day"]).fingerprint == study["fingerprint"]


def _portable(value: Any) -> Any:
    """For the record, which is shared: a file by its name alone, and a table by its type."""
    if isinstance(value, str | Path):
        return Path(value).name if Path(value).is_absolute() else str(value)
    return jsonable(value) if isinstance(value, Real | dict) else type(value).__name__


def _pins(plan: Plan) -> dict[str, Any]:
    """What a study was of: all that freezing pins, and its hypothesis and [study] too."""
    pinned, spec = pins(plan), plan.file.spec
    research = spec.model_dump(mode="json", include={"hypothesis", "study", "as_of"})
    return {
        "digest": key_of(pinned.digest, research),
        "trading": pinned.model_dump(mode="json"),
        "research": research,
    }


def _broken_promises(ledger: "Ledger", question: Question) -> list[str]:
    name, promise = question.name, question.promise
    earlier = [x["promise"] for x in ledger.entries("promise") if x["spec"] == question.key]
    moved = [key for key in promise if any(x.get(key) != promise[key] for x in earlier)]
    return [f"Its {key} has changed since an earlier study of {name}." for key in moved]


def _opened_spans(
    ledger: "Ledger | None", question: Question, names: Names, opening: np.datetime64 | None
) -> dict[str, str | None]:
    """The first and last day of each holdout that is open. None is the last that the data has."""
    sealed, end = holdout.first_hidden_day(question.terms.holdout), question.keywords.get("end")
    looks = ledger.openings(names, question.key) if ledger else []
    spans: dict[str, str | None] = {}
    for look in sorted(looks, key=lambda look: look["last_day"]):
        # Some openings of version 0.1.0 did not note their first day.
        first, seen = look["first_day"] or sealed, as_day(look["last_day"])
        if first is None or as_day(first) > seen:
            continue
        if sealed is not None and sealed > seen:
            # A later holdout has been set since, and stays sealed.
            spans[str(first)] = str(sealed - 1)
        else:
            spans[str(first)] = end and str(max(as_day(end), seen))
    return spans if opening is None else {str(opening): end and str(as_day(end))} | spans


def _baselines(run: Run, terms: StudyPlan, prices: Market) -> dict[str, pd.Series]:
    navs = {}
    if weights := benchmark_weights(terms):
        parts = (f"{share:.0%} {name}".removeprefix("100% ") for name, share in weights.items())
        navs[" + ".join(parts)] = fixed_mix(run, prices, weights)
    if terms.match_volatility:
        for name, nav in {"equal weight": run.benchmark, **navs}.items():
            navs[f"{name} at the same volatility"] = at_volatility_of(run, nav)
    return navs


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
