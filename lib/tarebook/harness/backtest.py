"""`tb.backtest`: one rule, or several sleeves, on a market."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tarebook.book.settings import Settings
from tarebook.calendar import DateLike
from tarebook.errors import DataError, RuleError, TarebookError
from tarebook.harness.holdout import guard
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.trials import Recorder
from tarebook.market.actions import last_priced
from tarebook.market.market import Market
from tarebook.sleeves.rules import built_in
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.sleeves.table import WeightsTable
from tarebook.text import nearest
from tarebook.workspace.trials import current_ledger

Rule: TypeAlias = Callable[..., Any] | str | pd.DataFrame | Sleeve | Sequence[Sleeve]


def backtest(
    rule: Rule,
    market: Market,
    *,
    params: Mapping[str, Any] | None = None,
    holdout: DateLike | None = None,
    open_holdout: bool = False,
    **settings: Any,
) -> Run:
    """Run a rule on a market, beside its benchmark: the same names in equal weight.

    `rule` is a function of the view, a `tb.vectorized` one, a built-in's name, a table of dated
    weights or a list of `Sleeve`. `params` go to the rule. The other keywords are settings: every,
    cost_bps, start, end, fill, seed, whole_shares, volume_cap, min_trade, no_price, limits,
    borrow_rate, margin_spread, maintenance_margin, benchmark and watch.

    In a workspace the run is entered in the trial ledger. The days from `holdout` on, or from
    the workspace's if that is earlier, are hidden unless `open_holdout`, which goes on record.

    >>> run = tb.backtest("momentum", tb.load("sample"), params={"top": 3}, every="quarter")
    """
    sleeves, tape = prepare(rule, market, params or {}, settings)
    tape, opened = guard(tape, name_of(sleeves), holdout, open_holdout)
    recorder = Recorder(current_ledger(), sleeves, opened)
    run = Run.of(sleeves, tape)
    recorder.add_run(run)
    return run


def prepare(
    rule: Rule, market: Market, params: Mapping[str, Any], keywords: Mapping[str, Any]
) -> tuple[list[Sleeve], Tape]:
    """What `simulate` needs, from what a user passed."""
    if isinstance(rule, Market):
        raise TarebookError("The rule comes first, and then the market.")
    if not isinstance(market, Market):
        raise TarebookError(f"market is a {type(market).__name__}. Pass it through tb.load first.")
    if not isinstance(params, Mapping):
        raise TarebookError(f'params is {params!r}. Name each one, as in {{"top": 5}}.')
    settings = Settings.from_keywords(keywords)
    given: Any = rule
    if not isinstance(rule, list | tuple):
        given = [rule if isinstance(rule, Sleeve) else Sleeve(rule)]
    if not all(isinstance(x, Sleeve) and _is_a_rule(x.rule) for x in given):
        raise RuleError("A rule is a function, a built-in's name, a table or a list of Sleeve.")
    market = _only_what_is_named(market.between(None, settings.end), given, settings)
    sleeves = [
        replace(sleeve, rule=_function(sleeve.rule, market), params={**sleeve.params, **params})
        for sleeve in given
    ]
    return sleeves, Tape(market, settings)


def _only_what_is_named(market: Market, sleeves: Sequence[Sleeve], settings: Settings) -> Market:
    for name in (*settings.watch, *settings.benchmark_weights):
        if name not in market.symbols:
            raise DataError(
                f"{market.source} has no prices for {name}{nearest(name, market.symbols)}, which "
                "is to be watched or to be the benchmark. Load it with the other symbols."
            )
    if sleeves and all(sleeve.symbols for sleeve in sleeves):
        held = market.select(name for sleeve in sleeves for name in sleeve.symbols or ())
        others = [*settings.watch, *settings.benchmark_weights]
        market = market.select([*held.symbols, *others]).until(held.dates[-1]) if others else held
    elif settings.watch:
        ends = last_priced(market.close)[~np.isin(market.symbols, settings.watch)]
        market = market.until(market.dates[ends.max(initial=-1)])
    if settings.watch and market.members is not None:
        # The view hides a symbol while it is no member, and one that is watched need never be.
        market = replace(market, members=market.members | np.isin(market.symbols, settings.watch))
    return market


def _is_a_rule(rule: Any) -> bool:
    return callable(rule) or isinstance(rule, str | pd.DataFrame)


def _function(rule: Any, market: Market) -> Any:
    if isinstance(rule, pd.DataFrame):
        return WeightsTable(rule, market)
    return built_in(rule) if isinstance(rule, str) else rule
