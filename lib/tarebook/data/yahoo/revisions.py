"""Compare a reply with the stored history: what Yahoo has left out, and what it has rewritten."""

import numpy as np
import pandas as pd

from tarebook.data.yahoo.client import restated

# Yahoo keeps prices as 32-bit floats, and rounds a restated dividend to six places.
RELATIVE_TOLERANCE = 1e-5
ABSOLUTE_TOLERANCE = 1e-6
# It rounds volume to lots, so restated volume is not an exact multiple.
LOT_SHARES = 100


def split_since(old: pd.DataFrame, new: pd.DataFrame) -> float:
    """The product of the splits in `new` that came after `old` ended."""
    splits = new["split"].to_numpy()
    return float(splits[(new.index > old.index.max()) & (splits > 0)].prod())


def without_holes(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """`new` with the stored bars of the days that it lacks, as Yahoo at times drops whole days."""
    priced = new.index[new["close"].notna()]
    missing = old["close"].notna().to_numpy() & (priced.get_indexer(old.index) < 0)
    if not missing.any():
        return new
    lost = old[missing]
    restored = restated(lost, split_since(old, new))[new.columns]
    return pd.concat([new.drop(lost.index, errors="ignore"), restored]).sort_index()


def revisions(symbol: str, old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Every change to the days that `old` covers. What a new split explains is said once."""
    if old.empty:
        return []
    lines, ratio = [], split_since(old, new)
    if ratio != 1:
        lines.append(f"history restated for a split of {ratio:g} for 1")
        old = restated(old, ratio)
    elif _begins_with(new, old):
        return []
    past = new.index[new.index <= old.index[-1]]
    for what, days in (
        ("removed", old.index.difference(past)),
        ("added", past.difference(old.index)),
    ):
        if len(days):
            lines.append(f"{_count(days)} {what}")
    old, new = old.align(new, join="inner")
    rounded = (old.columns == "volume") & (ratio != 1)
    slack = np.where(rounded, LOT_SHARES * max(ratio, 1), ABSOLUTE_TOLERANCE)
    changed = ~np.isclose(new.to_numpy(), old.to_numpy(), RELATIVE_TOLERANCE, slack, equal_nan=True)
    # Funds post a NAV late, so one that arrives after the last is news and no revision.
    changed[:, old.columns.get_loc("nav")] &= old["nav"].bfill().notna().to_numpy()
    for column, rows in zip(old.columns, changed.T, strict=True):
        if rows.any():
            was, now = old[column][rows].iloc[-1], new[column][rows].iloc[-1]
            lines.append(f"{column} changed on {_count(old.index[rows])}, from {was:g} to {now:g}")
    return [f"{symbol}: {line}." for line in lines]


def _begins_with(new: pd.DataFrame, old: pd.DataFrame) -> bool:
    rows = len(old)
    return np.array_equal(new.index[:rows], old.index) and np.array_equal(
        new.to_numpy()[:rows], old.to_numpy(), equal_nan=True
    )


def _count(days: pd.DatetimeIndex) -> str:
    last = f"{days[-1]:%Y-%m-%d}"
    return last if len(days) == 1 else f"{len(days):,} days (the last is {last})"
