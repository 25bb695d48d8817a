"""What a strategy does on made-up prices, which can be made again on any machine.

A frozen record keeps this, and a new version of tarebook or of a library must reproduce it.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from math import isclose
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import NYSE, get_calendar
from tarebook.data.load import load
from tarebook.harness.results.run import Run
from tarebook.market.actions import Actions
from tarebook.market.market import Market
from tarebook.market.view import MarketView
from tarebook.sleeves.signals import SIGNALS
from tarebook.sleeves.weights import top

# The run covers the last half year of at most ten years of made-up prices.
RUN_DAYS, MAX_DAYS, TRADES_KEPT = 126, 2520, 8
LAST_DAY = date(2019, 12, 31)
CASH_RATE = 0.02
# Room for another machine's rounding: a cent in $100,000, and a millionth of the book.
SAME_NAV, SAME_WEIGHT = 1e-7, 1e-6


def made_up_market(
    symbols: Sequence[str],
    days: int = MAX_DAYS,
    last_day: date = LAST_DAY,
    calendar: str = NYSE,
    scores: Iterable[str] = (),
    **extras: Any,
) -> Market:
    """Random walks with dividends, a split and gaps. Any change here stops every frozen spec."""
    known = get_calendar(calendar).days
    dates = known[known <= np.datetime64(last_day)][-days:]
    # Unlike default_rng, RandomState promises the same numbers in every version of NumPy.
    dice, shape = np.random.RandomState(0), (len(dates), len(symbols))
    moves = dice.normal(0.0004, 0.008, (len(dates), 1)) + dice.normal(0, 0.012, shape)
    paid, split = 0.005 * (dice.random_sample(shape) < 0.016), np.ones(shape)
    paid[0], paid[-RUN_DAYS // 2], split[-RUN_DAYS // 2, ::2] = 0, 0, 2
    close = 50 * np.cumprod(np.exp(moves) * (1 - paid) / split, axis=0)
    dividend = close * paid / (1 - paid)
    gaps = (dice.random_sample(RUN_DAYS) < 0.1) & (paid[-RUN_DAYS:, -1] == 0)
    close[-RUN_DAYS:, -1][gaps & (split[-RUN_DAYS:, -1] == 1)] = np.nan
    opened = close * np.exp(dice.normal(0, 0.004, shape))
    fields = {
        "open": opened,
        "high": np.maximum(opened, close) * (1 + 0.01 * dice.random_sample(shape)),
        "low": np.minimum(opened, close) * (1 - 0.01 * dice.random_sample(shape)),
        "close": close,
        "nav": close * np.exp(dice.normal(0.08, 0.02, shape)),
        "volume": np.exp(dice.uniform(10, 15, len(symbols)) + dice.normal(0, 0.4, shape)).round(),
    }
    actions = Actions.from_tables(dividend, split)
    market = Market(dates, tuple(symbols), fields, get_calendar(calendar), actions, simulated=True)
    tables = {x: pd.DataFrame(dice.uniform(-1, 1, shape), market.index, symbols) for x in scores}
    return load(market, scores=tables, **extras)


def outline(run: Run) -> dict[str, dict[str, Any]]:
    """By day, after its first trades and at its end: the NAVs, and the weights held."""
    days = [*run.fills["date"].unique()[:TRADES_KEPT], run.nav.index[-1]]
    weights = run.weights
    return {
        f"{day:%Y-%m-%d}": {
            "nav": round(float(run.nav[day]), 4),
            "benchmark": round(float(run.benchmark[day]), 4),
            "weights": {x: round(weight, 9) for x, weight in weights.loc[day].items() if weight},
        }
        for day in days
    }


def first_difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Where two outlines first part, in words."""
    for day in sorted({*then, *now}):
        if day not in then or day not in now:
            return f"on {day} it traded {'then but not now' if day in then else 'now but not then'}"
        for symbol in then[day]["weights"] | now[day]["weights"]:
            was, held = (each[day]["weights"].get(symbol, 0) for each in (then, now))
            if abs(was - held) > SAME_WEIGHT:
                return f"on {day} its weight in {symbol} was {was:.4%} and is now {held:.4%}"
        for key, name in (("nav", "NAV"), ("benchmark", "benchmark's NAV")):
            if not isclose(was := then[day][key], value := now[day][key], rel_tol=SAME_NAV):
                return f"on {day} its {name} was ${was:,.2f} and is now ${value:,.2f}"
    return None


def reference_runs() -> dict[str, tuple[Any, dict[str, Any]]]:
    """The rule and keywords of each backtest that 0.1 recorded, by the name that it tests.

    A spec frozen by 0.1 is held to those whose names it mentions. All are held to "".
    """
    scored = {"params": {"scores": "opinion"}}
    limits = {"max_position": 0.3, "max_sector": 0.5, "max_order": 0.25, "max_turnover": 0.6}
    limits |= {"min_cash": 0.1, "max_daily_loss": 0.015, "max_drawdown": 0.04}
    return {
        "": (_read_the_view, {}),
        "cash_rate": (_read_the_view, {}),
        "week": (_read_the_view, {"every": "week"}),
        "open": (_read_the_view, {"fill": "open"}),
        "whole_shares": (_read_the_view, {"whole_shares": True}),
        **{name: (_read_the_view, {"limits": {name: limit}}) for name, limit in limits.items()},
        **{name: (name, {}) for name in ("cef_discount", "momentum", "trend")},
        **{name: (name, scored) for name in ("score_pick", "score_veto")},
        **{name: ("signal", {"params": {"name": name, "fraction": 0.4}}) for name in SIGNALS},
    }


def reference_market(name: str) -> Market:
    symbols = list("ABCDEFGHIJKL")
    sectors = {symbol: f"sector {number % 2}" for number, symbol in enumerate(symbols)}
    rate = CASH_RATE if name == "cash_rate" else 0
    return made_up_market(symbols, scores=["opinion"], sectors=sectors, cash_rate=rate)


def _read_the_view(view: MarketView) -> np.ndarray:
    """A rule whose weights depend on each member of the view."""
    fields = ("open", "high", "low", "close", "nav", "volume")
    change = sum(np.log(rows[-2] / rows[0]) for rows in (view.history(70, x) for x in fields))
    tilt = np.nan_to_num(np.sin(view.close() + view.today.day + change + view.ret(20, 2)))
    return top(view.ret(60), len(view.symbols) // 4) * (0.9 + 0.1 * tilt)
