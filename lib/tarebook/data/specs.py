"""Look up what a spec names: its rules, universes, cost table and prices."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from tarebook.data.load import load
from tarebook.harness.plan import Plan
from tarebook.harness.settings import Settings
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.spec import read_spec


def load_plan(name: str | Path) -> Plan:
    """A spec by name or path. No prices are read."""
    file = read_spec(name)
    spec = file.spec
    sleeves = tuple(
        Sleeve(file.rule(sleeve), sleeve.share, sleeve.params, sleeve.symbols or spec.symbols)
        for sleeve in spec.sleeve
    )
    named = dict.fromkeys(symbol for sleeve in sleeves for symbol in sleeve.symbols or ())
    symbols = tuple(named) if all(sleeve.symbols for sleeve in sleeves) else None
    settings = Settings(**{entry.name: getattr(spec, entry.name) for entry in fields(Settings)})
    return Plan(file, sleeves, settings, symbols)


def load_market(plan: Plan, data: Any = None, *, offline: bool = False) -> Market:
    """The plan's prices, from `data` or else from where its spec says."""
    spec = plan.file.spec
    return load(spec.data if data is None else data, symbols=plan.symbols, calendar=spec.calendar)
