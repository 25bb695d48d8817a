"""`tb.backtest`: one rule, or several sleeves, on a market."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd

from tarebook.calendar import DateLike
from tarebook.errors import RuleError, TarebookError
from tarebook.harness.counting import code_of, record_run
from tarebook.harness.engine import simulate
from tarebook.harness.holdout import guard
from tarebook.harness.run import Run
from tarebook.harness.settings import Settings
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.rules import built_in
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.sleeves.table import WeightsTable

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
    """Run a rule on a market, beside the same names in equal weight.

    `rule` is a function of the view, a built-in's name, a table of dated weights or a list of
    `Sleeve`. `params` go to the rule. The other keywords are those of `Settings`: every,
    cost_bps, start, end, fill, seed, whole_shares, volume_cap and limits.

    In a workspace the run is entered in the trial ledger. The days from `holdout` on, or from
    the workspace's if that is earlier, are hidden unless `open_holdout`, which goes on record.
    """
    sleeves, tape = prepare(rule, market, params or {}, settings)
    tape, opened = guard(tape, name_of(sleeves), holdout, open_holdout)
    code = code_of(sleeves)
    run = Run(sleeves, tape, simulate(sleeves, tape))
    record_run(run, code, opened=opened)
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
    market = market.between(None, settings.end)
    if isinstance(rule, pd.DataFrame):
        repeat = "every" in keywords and str(settings.every) != "day"
        table = WeightsTable(rule, market, repeat=repeat, start=settings.start)
        if "every" not in keywords:
            # The benchmark then trades on the table's days too.
            settings = replace(settings, every=table.days + 1)
        rule = table
    if isinstance(rule, str) or callable(rule):
        sleeves = [Sleeve(_function(rule), params=params)]
    else:
        given: Any = rule if isinstance(rule, Sequence) else [rule]
        if not all(isinstance(sleeve, Sleeve) for sleeve in given):
            raise RuleError("A rule is a function, a built-in's name, a table or a list of Sleeve.")
        sleeves = [
            replace(sleeve, rule=_function(sleeve.rule), params={**sleeve.params, **params})
            for sleeve in given
        ]
    if sleeves and all(sleeve.symbols for sleeve in sleeves):
        market = market.select(name for sleeve in sleeves for name in sleeve.symbols or ())
    return sleeves, Tape(market, settings)


def _function(rule: Callable[..., Any] | str) -> Callable[..., Any]:
    return built_in(rule) if isinstance(rule, str) else rule
