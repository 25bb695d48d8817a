"""Run a spec's study, with the prices, benchmark and factors that it names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tarebook.data.files.series import load_factors
from tarebook.data.load import load
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.study import Study, benchmark_weights, run_study
from tarebook.workspace.folders import find_workspace
from tarebook.workspace.spec import SpecFile
from tarebook.workspace.trials import LEDGER_FILE


def study(
    spec: str | Path,
    data: Any = None,
    *,
    factors: str | Path | None = None,
    cash_rate: str | Path | None = None,
    open_holdout: bool = False,
    workers: Any = None,
    offline: bool = False,
) -> Study:
    """`data`, `factors` and `cash_rate` stand in for the spec's own. `workers` is as in a sweep."""
    plan = load_plan(spec)
    file, terms = plan.file, plan.file.spec.study
    _require_own_ledger(file)
    market, benchmark = load_market(plan, data, offline=offline), None
    if cash_rate:
        market = load(market, cash_rate=cash_rate)
    wanted = tuple(benchmark_weights(file.spec))
    if terms.benchmark_data:
        named = terms.benchmark_data
        source = file.locate(named) if Path(named).suffix else named
        benchmark = load(source, symbols=wanted, calendar=file.spec.calendar, offline=offline)
    elif not set(wanted) <= set(market.symbols):
        benchmark = load_market(replace(plan, symbols=wanted, universe={}), data, offline=offline)
    factors = factors or (terms.factors and file.locate(terms.factors))
    return run_study(
        plan,
        market,
        benchmark=benchmark,
        factors=load_factors(factors) if factors else None,
        open_holdout=open_holdout,
        workers=workers,
    )


def _require_own_ledger(file: SpecFile) -> None:
    """Studied from another workspace, a spec would escape the trials made in its own."""
    own, here = find_workspace(file.path.parent), find_workspace()
    if own and here and own.home != here.home and (own.home / LEDGER_FILE).exists():
        raise TarebookError(
            f"{file.path} belongs to the workspace {own.root}, whose trials would not be counted "
            "here. Change to that folder, and study it there."
        )
