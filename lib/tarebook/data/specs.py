"""Look up what a spec names: its rules, universes, cost table and prices."""

from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from tarebook.data.costs.cost_tables import read_costs
from tarebook.data.load import BILLS, load
from tarebook.data.scores import series_read, with_scores
from tarebook.data.sources import is_named_source
from tarebook.data.universes import Universe, read_universe
from tarebook.errors import DataError
from tarebook.harness.plan import Plan
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.folders import here
from tarebook.workspace.frozen import changes, on_defaults_of, read_frozen
from tarebook.workspace.spec import Named, Spec, SpecFile, read_spec


def load_plan(name: str | Path) -> Plan:
    """A spec by name or path. No prices are read.

    For as long as a frozen spec is unchanged, it keeps the defaults that it was frozen with.
    """
    file = read_spec(name)
    if (frozen := read_frozen(file)) and (then := on_defaults_of(frozen.pins, file)) != file:
        plan = plan_of(then)
        if not changes(frozen.pins, plan):
            return plan
    return plan_of(file)


def plan_of(file: SpecFile) -> Plan:
    spec = file.spec
    universes = [_universe(named, file) for named in _naming(spec)]
    sleeves = tuple(
        Sleeve(file.rule(sleeve), sleeve.share, sleeve.params, list(universe.symbols) or None)
        for sleeve, universe in zip(spec.sleeve, universes, strict=True)
    )
    every = dict.fromkeys(symbol for universe in universes for symbol in universe.symbols)
    settings = spec.settings()
    if isinstance(spec.cost_bps, str):
        table = spec.cost_bps if spec.cost_bps.endswith(".csv") else f"costs/{spec.cost_bps}.csv"
        settings = spec.settings(cost_bps=read_costs(file.locate(table)).to_dict())
    symbols = None
    if all(sleeve.symbols for sleeve in sleeves):
        symbols = tuple(dict.fromkeys([*every, *settings.watch, *settings.benchmark_weights]))
    # A universe's names may have no prices. Those that the spec lists must have them.
    required = {symbol for named in _naming(spec) for symbol in named.symbols or ()}
    optional = tuple(symbol for symbol in every if symbol not in required)
    return Plan(file, sleeves, settings, symbols, _merged(universes, optional, file))


def _naming(spec: Spec) -> list[Named]:
    """What names each sleeve's symbols: the sleeve itself, or else the spec."""
    return [sleeve if sleeve.symbols or sleeve.universe else spec for sleeve in spec.sleeve]


def _universe(named: Named, file: SpecFile) -> Universe:
    if named.universe:
        return read_universe(named.universe, here(file.path.parent), file.path.parent)
    return Universe(tuple(dict.fromkeys(named.symbols or ())))


def _merged(universes: list[Universe], optional: tuple[str, ...], file: SpecFile) -> dict[str, Any]:
    """The fields of one Universe for all sleeves, as plain data that freezing can pin."""
    spells: dict[str, Any] = {}
    for universe in universes:
        for symbol in universe.symbols:
            own = universe.spells.get(symbol)
            if spells.setdefault(symbol, own) != own:
                raise DataError(
                    f"{file.path} gives {symbol} a different membership in two sleeves. "
                    "One book has one membership: use one universe for both."
                )
    merged: dict[str, Any] = {"symbols": optional}
    # Members that no sleeve names keep their spells, as reports count those with no prices.
    for field in ("sectors", "nav_tickers", "renamed", "spells"):
        merged[field] = dict(item for part in universes for item in getattr(part, field).items())
    return {name: value for name, value in merged.items() if value}


def needs(plan: Plan) -> tuple[tuple[str, ...], dict[str, str]]:
    """The symbols that a pull must fetch for a plan, and the NAV tickers of its funds."""
    named = [name for sleeve in plan.sleeves for name in sleeve.symbols or ()]
    symbols = tuple(dict.fromkeys([*named, *plan.settings.watch, *plan.settings.benchmark_weights]))
    known = plan.universe.get("nav_tickers", {})
    return symbols, {symbol: known[symbol] for symbol in symbols if symbol in known}


def load_market(plan: Plan, data: Any = None, *, offline: bool = False) -> Market:
    """The plan's prices, from `data` or else from where its spec says."""
    file, spec = plan.file, plan.file.spec
    if data is None:
        data = spec.data if is_named_source(spec.data) else file.locate(spec.data)
    # The whole list was drawn when its last part was.
    drawn = [_universe(named, file).as_of for named in _naming(spec)]
    rate = spec.cash_rate
    market = load(
        data,
        symbols=plan.symbols,
        universe=Universe(**plan.universe),
        calendar=spec.calendar,
        prices=spec.prices,
        as_of=spec.as_of or (max(filter(None, drawn)) if all(drawn) else None),
        columns=spec.columns,
        scores={name: file.locate(path) for name, path in (spec.scores or {}).items()},
        cash_rate=file.locate(rate) if isinstance(rate, str) and rate != BILLS else rate,
        renamed=spec.renamed,
        delisting_return=spec.delisting_return,
        offline=offline,
        workspace=here(file.path.parent),
    )
    unpriced = set(compress(market.symbols, np.isnan(np.fmax.reduce(market.close))))
    for number, sleeve in enumerate(plan.sleeves, 1):
        # Its share would sit in cash, and pass for the rule's decision.
        if sleeve.symbols and unpriced.issuperset(sleeve.symbols):
            raise DataError(
                f"{market.source} has no prices for any name of sleeve {number} in {file.path}. "
                "Use data that covers every sleeve."
            )
    return with_scores(market, series_read(spec))
