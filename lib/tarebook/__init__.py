"""Does a strategy beat the same names in equal weight, after costs and every variant tried?"""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command starts at once.
_HOMES = {
    "KEEP": "sleeves.decisions",
    "Limits": "book.terms",
    "Market": "market.market",
    "MarketView": "market.view",
    "Order": "book.orders",
    "Run": "harness.results.run",
    "Sleeve": "sleeves.strategy",
    "Study": "harness.study",
    "TarebookError": "errors",
    "Verdict": "verdict.verdict",
    "analyze": "agents.jobs",
    "backtest": "harness.backtest",
    "compare": "harness.results.details",
    "evaluate_agents": "agents.evaluate",
    "judge": "harness.judge",
    "load": "data.load",
    "load_factors": "data.series",
    "load_rates": "data.series",
    "measure_signals": "harness.signals.measure",
    "opinions": "agents.opinions",
    "private_ledger": "workspace.trials",
    "rank_ic": "harness.signals.rank_ic",
    "read_costs": "data.costs.cost_tables",
    "realised_costs": "paper.compare",
    "scratch_workspace": "agents.jobs",
    "reproduce": "data.studies",
    "study": "data.studies",
    "sweep": "harness.sweep",
    "top": "sleeves.weights",
    "vectorized": "sleeves.table",
    "walk_forward": "harness.walk_forward",
    "with_scores": "data.scores",
}
_MODULES = {"figures": "figures", "llm": "llm", "page": "report.page"}
__all__ = sorted([*_HOMES, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"tarebook.{_MODULES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tarebook' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tarebook.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
