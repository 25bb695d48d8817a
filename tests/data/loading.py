"""What tests of loading share."""

import numpy as np
import pandas as pd

import tarebook as tb
from tarebook.calendar import get_calendar
from tarebook.data.history import CORRECTIONS_FILE
from tests.markets import random_walks

SPLIT_ROW, PAID_ROW, DAYS = 40, 20, 80


def earned(market, symbol=None):
    """The engine's daily growth of a holder who buys at the second close."""
    symbol = symbol or market.symbols[0]
    nav = tb.backtest(
        lambda view: {symbol: 1.0},
        tb.load(market.select(symbol), cash_rate=0),
        every="day",
        cost_bps=0,
        volume_cap=None,
    ).nav
    return (nav / nav.shift()).to_numpy()[2:]


def found(market, severity):
    return [finding for finding in market.findings if finding.severity == severity]


def kinds(market, severity):
    return [finding.kind for finding in found(market, severity)]


def add_lines(workspace, market, which):
    """Paste each fault's line, as a user would: 0 to correct it, 1 to accept it."""
    with (workspace.root / CORRECTIONS_FILE).open("a") as file:
        for fault in found(market, "fault"):
            print(fault.message.splitlines()[2 + 2 * which], file=file)


def true_growth():
    walk = random_walks(DAYS, 1, seed=3).iloc[:, 0]
    return (walk / walk.shift()).to_numpy()[2:]


def stock(split_adjusted=False):
    """One stock whose holder earns `true_growth`, through a 2% dividend and a 3-for-1 split."""
    walk = random_walks(DAYS, 1, seed=3).iloc[:, 0]
    rows = np.arange(DAYS)
    shares = 3.0 if split_adjusted else np.where(rows >= SPLIT_ROW, 3.0, 1.0)
    close = walk.to_numpy() * np.where(rows >= PAID_ROW, 0.98, 1.0) / shares
    columns = {
        "date": walk.index,
        "symbol": "A",
        "open": close * 1.002,
        "high": close * 1.01,
        "low": close * 0.99,
        "close": close,
        "adj_close": walk.to_numpy() * 0.98 / 3,
        "volume": 1e6 * shares + 0 * rows,
        "dividend": np.where(rows == PAID_ROW, close * 0.02 / 0.98, 0.0),
        "split": np.where(rows == SPLIT_ROW, 3.0, 0.0),
    }
    return pd.DataFrame(columns)


def sessions(first, last, code="XNYS"):
    return pd.DatetimeIndex(get_calendar(code).between(first, last)).as_unit("us")


def held(market, symbol):
    """The figures of a holder who buys at the second close and keeps it, at no cost."""
    weights = pd.DataFrame({symbol: [1.0]}, market.index[:1])
    market = tb.load(market, cash_rate=0)
    return tb.backtest(weights, market, cost_bps=0, volume_cap=None).summary["strategy"]
