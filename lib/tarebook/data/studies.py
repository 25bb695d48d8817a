"""`tb.study` and `tb.reproduce`: load the prices, benchmark and factors that a study names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tarebook.data.load import load
from tarebook.data.sources import is_named_source
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.backtest import prepare
from tarebook.harness.plan import Plan
from tarebook.harness.study import run_study
from tarebook.harness.study.reproduce import CANNOT_TRY, Reproduction, run_again
from tarebook.harness.study.result import Question, Study
from tarebook.market.market import Market
from tarebook.sleeves.strategy import name_of
from tarebook.text import jsonable
from tarebook.workspace.files import validated
from tarebook.workspace.folders import find_workspace, require_workspace
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.study_plan import StudyPlan
from tarebook.workspace.trials import current_ledger

# In a call, `benchmark` is the setting that decides, as it is in `tb.backtest`.
TERMS = StudyPlan.model_fields.keys() - {"benchmark", "benchmark_data", "factors"}


def study(
    spec: Any,
    data: Any = None,
    *,
    hypothesis: str | None = None,
    factors: Any = None,
    cash_rate: Any = None,
    cost_bps: Any = None,
    open_holdout: bool = False,
    workers: Any = None,
    offline: bool = False,
    **keywords: Any,
) -> Study:
    """Put a spec, or a rule with a `hypothesis`, to its pass mark, in and out of sample.

    With a spec, `data`, `factors`, `cash_rate` and `cost_bps` stand in for its own. With a rule,
    the other keywords are those of `tb.backtest` and the keys of a spec's [study] table.
    `factors` is one file or table, or a list of them. `workers` is as in a sweep.

    >>> tb.study("momentum")
    >>> tb.study(rule, market, hypothesis="Winners keep winning.", grid={"top": [3, 5, 10]})
    """
    costs = {} if cost_bps is None else {"cost_bps": cost_bps}
    if hypothesis is None and isinstance(spec, str | Path) and not keywords:
        plan = load_plan(spec)
        _require_own_ledger(plan)
        question, market = Question.of(plan, **costs), load_market(plan, data, offline=offline)
        if factors is None:
            factors = [plan.file.locate(name) for name in question.terms.factor_files]
    elif isinstance(data, Market) and hypothesis is not None:
        terms = {name: keywords.pop(name) for name in TERMS if name in keywords}
        market, checked = data, validated(terms, StudyPlan, "The study")
        params, settings = keywords.pop("params", None) or {}, keywords | costs
        sleeves, _ = prepare(spec, market, params, settings)
        question = Question(name_of(sleeves), hypothesis, checked, sleeves, settings)
    else:
        raise TarebookError(
            'Study a rule as tb.study(rule, market, hypothesis="...", grid=...), with a market '
            'from tb.load. Study a spec as tb.study("name"): its settings are in its file.'
        )
    if cash_rate is not None:
        market = load(market, cash_rate=cash_rate)
    if not isinstance(factors, list | tuple):
        factors = [] if factors is None else [factors]
    given = {"data": data, "cash_rate": cash_rate, "cost_bps": cost_bps}
    return run_study(
        current_ledger(),
        question,
        market,
        {name: _portable(value) for name, value in given.items() if value is not None},
        benchmark_prices=_benchmark_prices(question.plan, market, data, offline),
        factors=factors,
        open_holdout=open_holdout,
        workers=workers,
    )


def reproduce(
    spec: str | Path, data: Any = None, *, workers: Any = None, offline: bool = False
) -> Reproduction:
    """Run a spec's newest recorded study again, with the other trials that it counted then.

    `data` says where your copy of its prices is, if not where the study found them.

    >>> tb.reproduce("momentum").exit_code
    """
    ledger, name = Ledger.of(require_workspace()), Path(spec).name.removesuffix(".toml")
    studies = [x for x in ledger.studies() if x["spec"] == name and x.get("pins")]
    if not studies:
        advice = f"Run `tarebook study {name}`, and commit research/record."
        return Reproduction(CANNOT_TRY, f"No study of {name} is on record to reproduce. {advice}")
    plan, recorded = load_plan(spec), studies[-1]
    try:
        if data is None:
            data = recorded["result"]["snapshot"] or recorded["stand_ins"].get("data")
            data = data if data is None or is_named_source(data) else plan.file.locate(data)
        market = load_market(plan, data, offline=offline).until(recorded["last_day"])
    except (TarebookError, OSError) as cause:
        advice = f"It had {recorded['result']['data']}. Give your copy with --data."
        return Reproduction(CANNOT_TRY, f"The study's data is missing. {advice}\n{cause}")
    if market.fingerprint != recorded["fingerprint"]:
        # Rates are extended and revised, so the study kept its own.
        rates = pd.Series(recorded["rates"], dtype=float).rename(index=pd.Timestamp)
        market = load(market, cash_rate=rates if len(rates) else 0)
    return run_again(ledger, recorded, plan, market, workers)


def _portable(value: Any) -> Any:
    """As the record, which is shared, may have it: with no path from outside the workspace."""
    if isinstance(value, str | Path) and Path(value).exists():
        path, workspace = Path(value).resolve(), find_workspace()
        inside = workspace and path.is_relative_to(workspace.root)
        return path.relative_to(workspace.root).as_posix() if workspace and inside else path.name
    if isinstance(value, Market | pd.DataFrame):
        return "a table"
    return jsonable(value.to_dict() if isinstance(value, pd.Series) else value)


def _benchmark_prices(plan: Plan | None, market: Market, data: Any, offline: bool) -> Market:
    """Those of the second benchmark, which [study] names."""
    if plan is None:
        return market
    file, terms = plan.file, plan.file.spec.study
    wanted, named = tuple(terms.benchmark_weights), terms.benchmark_data
    if named:
        source = file.locate(named) if Path(named).suffix else named
        return load(source, symbols=wanted, calendar=file.spec.calendar, offline=offline)
    if set(wanted) <= set(market.symbols):
        return market
    return load_market(replace(plan, symbols=wanted, universe={}), data, offline=offline)


def _require_own_ledger(plan: Plan) -> None:
    """Studied from another folder, a spec would escape the trials made in its own workspace."""
    own, ledger = find_workspace(plan.file.path.parent), current_ledger()
    elsewhere = own and ledger != Ledger.of(own) and not (ledger and ledger.private)
    if own and elsewhere and Ledger.of(own).count():
        raise TarebookError(
            f"{plan.file.path} belongs to the workspace {own.root}, whose trials would not be "
            "counted here. Change to that folder, and study it there."
        )
