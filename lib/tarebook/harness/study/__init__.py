"""Run a study and put it on record, and find the one whose verdict a spec has earned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tarebook.calendar import as_day
from tarebook.errors import TarebookError
from tarebook.harness import holdout
from tarebook.harness.judge import judge
from tarebook.harness.plan import Plan
from tarebook.harness.results.run import Run
from tarebook.harness.study.result import Question, Study
from tarebook.harness.study.robustness import baselines
from tarebook.harness.sweep import sweep
from tarebook.harness.trials import names_of
from tarebook.harness.walk_forward import walk
from tarebook.market.market import Market
from tarebook.sleeves.strategy import name_of
from tarebook.verdict.verdict import LEVEL
from tarebook.workspace.code.version import described
from tarebook.workspace.frozen import pins
from tarebook.workspace.ledger.record import Entry, Names, key_of
from tarebook.workspace.ledger.trial_ledger import Ledger

# The first and last day of each opened holdout. None is the last day that the data has.
Spans = dict[str, str | None]


def run_study(
    ledger: Ledger | None,
    question: Question,
    market: Market,
    stand_ins: Mapping[str, Any],
    **options: Any,
) -> Study:
    """Record its promise, `conduct` it, and record its result with what reproducing it needs.

    `stand_ins` names what was given in place of the spec's own data or terms.
    """
    if not question.hypothesis.strip():
        where = f" in {question.plan.file.path}" if question.plan else ""
        raise TarebookError(f'Before a study runs, write hypothesis = "..."{where}.')
    if options["open_holdout"] and question.hidden_from(market) is None:
        raise TarebookError(
            f"{question.name} has no holdout to open in these days. "
            "Set holdout = YYYY-MM-DD in its [study]."
        )
    if ledger is None:
        return conduct(None, question, market, **options)
    stamps, pinned = _broken_promises(ledger, question), question.plan and study_pins(question.plan)
    promised = ledger.note("promise", spec=question.key, promise=question.promise)
    study = conduct(ledger, question, market, **options)
    study, rates = replace(study, stamps=stamps + study.stamps), market.rates
    judged = {"as_written": study.verdict, "walk_forward": study.walk_verdict, **study.opened}
    ledger.note(
        "study",
        spec=question.key,
        promised=promised["key"],
        result=study.to_dict(),
        pins=pinned,
        stand_ins=stand_ins,
        names=names_of(study.run.market, question.sleeves),
        fingerprint=market.fingerprint,
        as_of=str(market.as_of),
        last_day=str(market.dates[-1]),
        hidden_from=None if study.hidden_from is None else str(study.hidden_from),
        rates={} if isinstance(rates, int) else {f"{day:%F}": x for day, x in rates.items()},
        holdouts={first: x and f"{x.returns.index[-1]:%F}" for first, x in study.opened.items()},
        rivals={part: verdict.rivals for part, verdict in judged.items() if verdict},
        version=described(),
    )
    return study


def conduct(
    ledger: Ledger | None,
    question: Question,
    market: Market,
    *,
    benchmark_prices: Market | None = None,
    factors: Sequence[Any] = (),
    open_holdout: bool = False,
    workers: Any = None,
    recorded: Entry | None = None,
) -> Study:
    """Run and judge a study. A `recorded` one supplies its own holdouts, rivals and stamps."""
    terms, day = question.terms, question.hidden_from(market)
    run, walked = question.backtest(market), None
    # What can fail on a user's file comes before the long work, and before the holdout is spent.
    navs = baselines(run, terms, benchmark_prices) if benchmark_prices else {}
    explained = run.factors(*factors, of_lead=True) if factors else None
    if terms.grid:
        keywords = {**question.keywords, "holdout": terms.holdout, "workers": workers}
        runs = sweep(question.sleeves, market, terms.grid, **keywords)
        walked = walk(runs, terms.train, terms.test, terms.gap, terms.anchored)
    names, opening = names_of(run.market, run.sleeves), str(day) if open_holdout else None
    spans = recorded["holdouts"] if recorded else _opened_spans(ledger, question, names, opening)
    held_out = _holdout_runs(ledger, question, market, names, spans, opening)
    # Only now is every trial on record, so that the same study again gives the same verdict.
    rivals = recorded["rivals"] if recorded else {}
    books = {"as_written": run, "walk_forward": walked} | held_out
    verdicts = {
        part: judge(book, vouch=terms.vouch, rivals=rivals.get(part))
        for part, book in books.items()
        if book
    }
    # The latest holdout that is scored is the test. Earlier ones can only take `beats` away.
    days = sorted({as_day(x) for x in (day, max(spans, default=None)) if x is not None})
    stamps = (line for x in days for line in holdout.stamps(names, x, opened=open_holdout))
    return Study(
        question=question,
        run=run,
        verdict=verdicts["as_written"],
        walk=walked,
        walk_verdict=verdicts.get("walk_forward"),
        opened={first: verdicts.get(first) for first in spans},
        hidden_from=day,
        stamps=recorded["result"]["stamps"] if recorded else list(dict.fromkeys(stamps)),
        baselines=navs,
        attribution=explained,
        _workers=workers,
    )


def earned(
    ledger: Ledger, plan: Plan, market: Market | None = None, version: str | None = None
) -> dict[str, Any] | None:
    """The newest study of the spec as it stands, on its own terms and data, as a dict.

    Its data is `market`, if that is given. A study from before a holdout was opened is out of
    date, and so is one that did not run on `version` of tarebook, if that is given.
    """
    pinned = study_pins(plan)["digest"]
    for study in reversed(ledger.studies()):
        if (study.get("pins") or {}).get("digest") == pinned and _has_own_data(study, market):
            spans = _opened_spans(ledger, Question.of(plan), ledger.names()[study["names"]], None)
            is_whole = spans.keys() <= study["holdouts"].keys()
            return study["result"] if is_whole and version in (None, study["version"]) else None
    return None


def _has_own_data(study: Entry, market: Market | None) -> bool:
    """Whether it had the spec's own costs and rates, and `market` or else the spec's own data."""
    if study["stand_ins"].keys() - {"data"}:
        return False
    own, last = not study["stand_ins"], as_day(study["last_day"])
    # Yahoo revises, so any later pull of the spec's own symbols is the same data.
    if market is None or (own and market.snapshot and study["result"]["snapshot"]):
        return own
    if market.simulated != study["result"]["simulated"] or market.dates[0] > last:
        return False
    now = market.until(last).fingerprint, str(market.as_of)
    return now == (study["fingerprint"], study.get("as_of"))


def study_pins(plan: Plan) -> dict[str, Any]:
    """What a study was of: all that freezing pins, and its hypothesis and [study] too."""
    trading, keys = pins(plan), {"hypothesis", "study", "as_of"}
    research = plan.file.spec.model_dump(mode="json", include=keys, exclude_defaults=True)
    digest = key_of(trading.digest, research)
    return {"digest": digest, "trading": trading.model_dump(mode="json"), "research": research}


def _broken_promises(ledger: Ledger, question: Question) -> list[str]:
    """A stamp for each part of the promise that an earlier study made differently."""
    earlier = [x["promise"] for x in ledger.entries("promise") if x["spec"] == question.key]
    promise = question.promise
    for mark in (each["pass mark"] for each in (promise, *earlier)):
        mark["p_value"] = min(mark["p_value"], LEVEL)
    moved = [key for key in promise if any(x.get(key) != promise[key] for x in earlier)]
    return [f"Its {key} has changed since an earlier study of {question.name}." for key in moved]


def _opened_spans(
    ledger: Ledger | None, question: Question, names: Names, opening: str | None
) -> Spans:
    """Each holdout that was ever opened for these names or this spec, and the one `opening` now."""
    sealed, end = holdout.first_hidden_day(question.terms.holdout), question.keywords.get("end")
    spans: Spans = {}
    looks = ledger.openings(names, question.key) if ledger else []
    for look in sorted(looks, key=lambda look: look["last_day"]):
        # Some openings of version 0.1.0 did not note their first day.
        first, seen = look["first_day"] or sealed, np.datetime64(look["last_day"])
        if first is None or as_day(first) > seen:
            continue
        if sealed is not None and sealed > seen:
            # A later holdout has been set since, and stays sealed.
            spans[str(first)] = str(sealed - 1)
        else:
            spans[str(first)] = end and str(max(as_day(end), seen))
    return spans if opening is None else {opening: end and str(as_day(end))} | spans


def _holdout_runs(
    ledger: Ledger | None,
    question: Question,
    market: Market,
    names: Names,
    spans: Spans,
    opening: str | None,
) -> dict[str, Run]:
    """A new book over each span that the data reaches, by its first day."""
    runs = {}
    rule, spec = name_of(question.sleeves), question.name if question.plan else None
    for first, last in spans.items():
        if not market.dates[0] < as_day(first) <= market.dates[-1]:
            continue
        looks, end = ledger.openings(names) if ledger else [], market.between(None, last).dates[-1]
        seen = {x for look in looks if look["last_day"] >= str(end) for x in look["names"].symbols}
        # Scoring is a look at any symbol for which not all of these days had been opened.
        if first == opening or not seen.issuperset(names.symbols):
            holdout.record_opening(rule, names, first, end, spec)
        runs[first] = question.backtest(
            market, start=first, end=last, open_holdout=holdout.ON_RECORD
        )
    return runs
