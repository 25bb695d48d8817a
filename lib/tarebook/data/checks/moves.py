"""Large moves: 100x slips, splits applied twice or not at all, and jumps that may be true."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

import numpy as np

from tarebook.data.checks.bars import CONTRADICTION, SLIP
from tarebook.data.checks.basis import TELLING_SPLIT
from tarebook.data.files.history import BAR, Fix, History, size

# Sizes are ratios either way: 1.45 is a rise of 45% or a fall of 31%.
JUMP = 1.45
ROUND = 1.03
# Among ordinary days a reversed jump is a fault if it is round or a SPIKE. A WILD one always is.
SPIKE, WILD = 1.9, 5.0
NEAR_DAYS = 5
ORDINARY_DAYS = 20
ORDINARY_MOVE = 1.05


def check(history: History) -> None:
    growth = history.growth()
    if not (growth > CONTRADICTION).any() and not (growth < 1 / CONTRADICTION).any():
        return
    if _mend_adjusted_rows(history, growth):
        growth = history.growth()
    for rule in (_check_slips, _check_reversals, _check_splits, _check_against_nav):
        rule(history, growth)
    rows = history.doubted(size(growth) > JUMP)
    if len(rows):
        largest = growth[rows[size(growth[rows]).argmax()]] - 1
        text = f"the price jumps on {{days}}, by as much as {largest:+.0%}. It is taken as true."
        history.flag("warning", "jump", text, rows)


def round_ratio(ratio: float, within: float) -> float | None:
    """The ratio such as 3:2 or 1:10 that `ratio` nearly is, if any."""
    large = float(size(ratio))
    # Small splits are made in quarters and thirds, then halves, and large ones in whole numbers.
    finest = 4 if large < 1.7 else 2 if large < 3 else 1
    simple = float(Fraction(large).limit_denominator(finest))
    if size(large / simple) >= within:
        return None
    return simple if ratio > 1 else 1 / simple


def scale_before(history: History, row: int, factor: float, column: str = "prices") -> Fix:
    """The correction that scales every price before `row`."""
    priced = history.priced
    return Fix(None, priced[priced.searchsorted(row) - 1], column, f"x{factor:.10g}")


def _check_slips(history: History, growth: np.ndarray) -> None:
    """Runs in another unit. Most rows are taken to be in the right one, but that is no proof."""
    rows = history.doubted(size(size(growth) / SLIP) < JUMP)
    steps = np.sign(growth[rows] - 1)
    if len(set(steps)) < 2:
        return
    edges, levels = [history.priced[0], *rows, history.priced[-1] + 1], np.append(0, steps.cumsum())
    usual = max(levels, key=lambda level: np.diff(edges)[levels == level].sum())
    for (first, end), level in zip(pairwise(edges), levels - usual, strict=True):
        if level:
            _reversed(history, "100x slip", first, end, SLIP**level)


def _reversals(history: History, growth: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Each run of rows that a jump leads into and its exact opposite out of, with the factor."""
    undone = 0
    for first, end in pairwise(history.doubted(size(growth) > JUMP)):
        factor, net = np.sqrt(growth[first] / growth[end]), size(growth[first] * growth[end])
        simple = round_ratio(factor, ROUND)
        is_round = simple is not None and net < ORDINARY_MOVE
        is_spike = size(factor) > SPIKE and net < ORDINARY_MOVE**2
        brief = (is_round or is_spike) and end - first <= NEAR_DAYS and _is_ordinary(growth, first)
        wild = size(factor) >= WILD and net < CONTRADICTION
        if first > undone and (wild or brief):
            undone = end
            yield first, end, simple or factor


def _mend_adjusted_rows(history: History, growth: np.ndarray) -> bool:
    """A few rows that are off by exactly the symbol's next split had it applied by mistake."""
    mended, split = False, history.action("split")
    for first, end, factor in _reversals(history, growth):
        later = split[end + 1 :][split[end + 1 :] != 1]
        if len(later) and size(factor * later[0]) < ROUND:
            rescale(history, np.arange(first, end), later[0])
            text = "prices on {days} alone were adjusted for the next split, and were rescaled."
            history.flag("corrected", "split", text, np.arange(first, end))
            mended = True
    return mended


def rescale(history: History, rows: np.ndarray, factor: float) -> None:
    """Scale the closes, and any open, high or low that had slipped with them."""
    for name in history.values.keys() & BAR[:-1]:
        ratio = history.values[name][rows] / history.close[rows]
        history.scale([name], factor, rows[size(ratio) < size(ratio / factor)])
    history.scale(["close"], factor, rows)


def _check_reversals(history: History, growth: np.ndarray) -> None:
    for first, end, factor in _reversals(history, growth):
        _reversed(history, "reversal", first, end, factor)


def _reversed(history: History, kind: str, first: int, end: int, factor: float) -> None:
    text = (
        f"prices from {history.dates[first]} to {history.dates[end - 1]} are {factor:.4g} times "
        "those around them, and the jump is exactly reversed."
    )
    fix = Fix(first, end - 1, "prices", f"x{1 / factor:.10g}")
    history.fault(kind, text, first, min(end, len(history.dates) - 1), fix)


def _is_ordinary(growth: np.ndarray, row: int) -> bool:
    """Whether the days around `row` move like a traded price, and not like a penny stock's tick."""
    around = growth[max(row - ORDINARY_DAYS, 0) : row + ORDINARY_DAYS]
    around = size(around[~np.isnan(around)])
    return len(around) >= ORDINARY_DAYS and 1 < np.median(around) < ORDINARY_MOVE


def _check_splits(history: History, growth: np.ndarray) -> None:
    """A move of a split's own size, on or near its day, is that split's doing."""
    split, priced = history.action("split"), history.priced
    for listed in np.flatnonzero(size(split) > TELLING_SPLIT):
        at, ratio = priced.searchsorted(listed), size(split[listed])
        for row in history.doubted(priced[max(at - NEAR_DAYS, 0) : at + NEAR_DAYS + 1]):
            moved = size(growth[row])
            alike = size(moved / ratio) < ratio**0.2
            on_the_day = row in priced[at : at + 1] and moved > min(np.sqrt(ratio), SPIKE)
            if moved > CONTRADICTION and (alike or on_the_day):
                text = (
                    f"a holder would earn {growth[row] - 1:+.0%} on {history.dates[row]}, so the "
                    f"split of {split[listed]:.4g} on {history.dates[listed]} was applied twice or "
                    "not at all. If that is so of the whole file, declare its basis with prices=."
                )
                factor = round_ratio(growth[row], ORDINARY_MOVE) or growth[row]
                if alike:
                    factor = ratio ** np.sign(growth[row] - 1)
                history.fault("split", text, row, row, scale_before(history, row, factor))


def _check_against_nav(history: History, growth: np.ndarray) -> None:
    if "nav" not in history.values:
        return
    nav = history.growth(history.values["nav"])
    for row in history.doubted((size(growth) > JUMP) & (size(nav) < ORDINARY_MOVE)):
        simple = round_ratio(growth[row] / nav[row], ROUND)
        if simple and _is_ordinary(growth, row):
            text = (
                f"the price moves {growth[row] - 1:+.0%} on {history.dates[row]} while the NAV "
                f"moves {nav[row] - 1:+.1%}, as if only the NAV were adjusted for a split."
            )
            history.fault("split", text, row, row, scale_before(history, row, simple))
