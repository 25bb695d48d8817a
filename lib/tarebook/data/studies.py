"""`tb.study`: of a spec, with the prices, benchmark and factors that it names, or of a rule."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tarebook.data.load import load
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.plan import Plan
from tarebook.harness.study import Question, Study, benchmark_weights, run_study
from tarebook.market.market import Market
from tarebook.workspace.files import validated
from tarebook.workspace.folders import find_workspace
from tarebook.workspace.study_plan import StudyPlan
from tarebook.workspace.trial_ledger import Ledger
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
    benchmark = None
    if hypothesis is None and isinstance(spec, str | Path) and not keywords:
        plan = load_plan(spec)
        _require_own_ledger(plan)
        question, market = Question.of(plan, **costs), load_market(plan, data, offline=offline)
        benchmark = _benchmark_prices(plan, market, data, offline)
        if factors is None:
            factors = [plan.file.locate(name) for name in question.terms.factor_files]
    elif isinstance(data, Market) and hypothesis is not None:
        terms = {name: keywords.pop(name) for name in TERMS if name in keywords}
        market, checked = data, validated(terms, StudyPlan, "The study")
        question = Question.about(spec, market, hypothesis, checked, keywords | costs)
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
        stand_ins={name: value for name, value in given.items() if value is not None},
        benchmark=benchmark,
        factors=factors,
        open_holdout=open_holdout,
        workers=workers,
    )


def _benchmark_prices(plan: Plan, market: Market, data: Any, offline: bool) -> Market:
    """Those of the second benchmark, which [study] names."""
    file, terms = plan.file, plan.file.spec.study
    wanted, named = tuple(benchmark_weights(terms)), terms.benchmark_data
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
