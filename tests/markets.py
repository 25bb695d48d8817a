"""Made-up prices for tests."""

import numpy as np
import pandas as pd

import tarebook as tb
from tarebook.calendar import get_calendar


def without_interest(source, **options):
    """A market whose cash earns nothing, as hand calculations assume."""
    return tb.load(source, cash_rate=0, **options)


def trading_days(count, start="2021-03-01"):
    return pd.DatetimeIndex(get_calendar().between(start, "2060-01-01")[:count], name="date")


def wide(start="2021-03-01", **closes):
    """A column of closes for each keyword, on consecutive trading days."""
    table = pd.DataFrame(closes, dtype=float)
    return table.set_axis(trading_days(len(table), start))


def long(start="2021-03-01", **symbols):
    """For each keyword, a dict of that symbol's columns."""
    parts = [wide(start, **columns).assign(symbol=name) for name, columns in symbols.items()]
    return pd.concat(parts).reset_index()


def random_walks(days, symbols, seed=0, start="2001-01-02"):
    steps = np.random.default_rng(seed).normal(0.0003, 0.02, (days, symbols))
    names = [f"S{number:03}" for number in range(symbols)]
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), trading_days(days, start), names)


def eventful(days=300, symbols=5, seed=0, start="2019-01-02", gaps=True, splits=0.004):
    """A long as-traded table with dividends, splits, NAVs, volume and, by default, gaps."""
    rng = np.random.default_rng(seed)
    parts = []
    for number, (name, walk) in enumerate(random_walks(days, symbols, seed, start).items()):
        split = np.where(rng.random(days) < splits, rng.choice([2, 3, 0.25], days), 1.0)
        paid = np.where((rng.random(days) < 0.02) & (split == 1), 0.005, 0.0)
        close = walk.to_numpy() * np.cumprod((1 - paid) / split)
        opened = close * np.exp(rng.normal(0, 0.004, days))
        part = pd.DataFrame(
            {
                "date": walk.index,
                "symbol": name,
                "open": opened,
                "high": np.maximum(opened, close) * 1.005,
                "low": np.minimum(opened, close) * 0.995,
                "close": close,
                "volume": rng.integers(500_000, 900_000, days) * np.cumprod(split),
                "dividend": close * paid / (1 - paid),
                "split": split,
                "nav": close * (1.1 + 0.03 * np.sin(np.arange(days) / 15 + number)),
            }
        )
        if gaps and number:
            listed = slice(rng.integers(days // 4), days - rng.choice([0, 0, days // 5]))
            kept = (rng.random(days) > 0.02) | (split != 1) | (paid != 0)
            part = part[listed][kept[listed]]
        parts.append(part)
    return pd.concat(parts, ignore_index=True)
