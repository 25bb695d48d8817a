"""Large moves: other units, splits gone wrong, reused tickers, and jumps that may be true."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from tarebook.data.checks.bars import CONTRADICTION, SLIP, rescale
from tarebook.data.history import AS_TRADED, CORRECTIONS_FILE, History, gaps
from tarebook.market.actions import TELLING_SPLIT, size, split_ratio

# Sizes are ratios either way: 1.45 is a rise of 45% or a fall of 31%.
JUMP = 1.45
# A move within this of a ratio such as 3:2 is that ratio.
ROUND = 1.03
# A reversed jump is a fault if it is over WILD or, amid calm days, a round ratio or over SPIKE.
SPIKE, WILD = 1.9, 5.0
NEAR_DAYS = 5
ORDINARY_DAYS = 20
ORDINARY_MOVE = 1.05
# No halt that lasts this long is likely to end at over twice the price.
REUSED_AFTER, REUSED_RISE = np.timedelta64(90, "D"), 2.0
_DECLARE = "If that is so of the whole file, declare its basis with prices="

# Each row at which a split went wrong, the factor that mends earlier prices, and the reason.
BadSplits = Iterator[tuple[int, float, str]]


def check(history: History) -> None:
    growth = history.growth()
    _fault_splits(history, growth, _slight_splits(history, growth))
    if not (growth > CONTRADICTION).any() and not (growth < 1 / CONTRADICTION).any():
        return
    _repair_adjusted_rows(history, growth)
    growth = history.growth()
    _check_reuse(history, growth)
    _check_slips(history, growth)
    for first, end, factor in _reversals(history, growth):
        _fault_run(history, "reversal", first, end, factor)
    for find in (_listed_splits, _splits_in_nav_alone, _unlisted_splits):
        _fault_splits(history, growth, find(history, growth))
    if len(rows := history.unexplained(size(growth) > JUMP)):
        largest = max(growth[rows], key=size) - 1
        text = f"the price jumps on {{days}}, by as much as {largest:+.0%}. It is taken as true."
        history.flag("warning", "jump", text, rows)


def _check_reuse(history: History, growth: np.ndarray) -> None:
    """A leap after a long gap means a reused ticker. A fall does not, so holders take the loss."""
    leaps = history.unexplained(growth > REUSED_RISE)
    for first, row in gaps(history.close):
        last = history.dates[first - 1]
        if row in leaps and history.dates[row] - last > REUSED_AFTER:
            text = (
                f"with no price since {last}, it trades on {{days}} at {growth[row]:.3g} times the "
                "last, and is taken for a new security. If it is the same one, add this line to "
                f"{CORRECTIONS_FILE}:\n{history.line(row, row, 'accept')}"
            )
            history.flag("corrected", "reused ticker", text, row)
            history.explain(row, row)


def _check_slips(history: History, growth: np.ndarray) -> None:
    """Flag prices that are 100 times off. Which unit is right is a guess, so none is corrected."""
    rows = history.unexplained(size(size(growth) / SLIP) < JUMP)
    steps = np.sign(growth[rows] - 1)
    if len(set(steps)) < 2:
        for row, step in zip(rows, steps, strict=True):
            text = f"the price moves {growth[row]:.4g}-fold on {{days}}, "
            text += "as if between pence and pounds."
            history.fault_step("100x slip", text, row, SLIP**step, "prices")
        return
    # The unit changes back and forth, and the one that holds on most days is taken for right.
    edges, levels = [history.priced[0], *rows, history.priced[-1] + 1], np.append(0, steps.cumsum())
    usual = max(levels, key=lambda level: np.diff(edges)[levels == level].sum())
    for (first, end), level in zip(pairwise(edges), levels - usual, strict=True):
        if level:
            _fault_run(history, "100x slip", first, end, SLIP**level)


def _reversals(history: History, growth: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Each run of rows that a jump leads into and its exact opposite out of, with the factor."""
    undone = 0
    for first, end in pairwise(history.unexplained(size(growth) > JUMP)):
        factor, net = np.sqrt(growth[first] / growth[end]), size(growth[first] * growth[end])
        simple = split_ratio(factor, ROUND)
        is_round = simple is not None and net < ORDINARY_MOVE
        is_spike = size(factor) > SPIKE and net < ORDINARY_MOVE**2
        brief = (is_round or is_spike) and end - first <= NEAR_DAYS and _is_ordinary(growth, first)
        wild = size(factor) >= WILD and net < CONTRADICTION
        if first > undone and (wild or brief):
            undone = end
            yield first, end, simple or factor


def _repair_adjusted_rows(history: History, growth: np.ndarray) -> None:
    """A few rows that are off by exactly the symbol's next split had it applied by mistake."""
    split = history.action("split")
    for first, end, factor in _reversals(history, growth):
        later = split[end + 1 :][split[end + 1 :] != 1]
        if len(later) and size(factor * later[0]) < ROUND:
            rescale(history, np.arange(first, end), later[0])
            text = "prices on {days} alone were adjusted for the next split, and were rescaled."
            history.flag("corrected", "split", text, np.arange(first, end))


def _fault_run(history: History, kind: str, first: int, end: int, factor: float) -> None:
    text = (
        f"prices from {history.dates[first]} to {history.dates[end - 1]} are {factor:.4g} times "
        "those around them, and the jump is exactly reversed."
    )
    fix = history.line(first, end - 1, "prices", f"x{1 / factor:.10g}")
    history.fault(kind, text, [first, min(end, len(history.dates) - 1)], fix)


def _is_ordinary(growth: np.ndarray, row: int) -> bool:
    """Whether the days around `row` move like a traded price, and not like a penny stock's tick."""
    around = growth[max(row - ORDINARY_DAYS, 0) : row + ORDINARY_DAYS]
    around = size(around[~np.isnan(around)])
    return len(around) >= ORDINARY_DAYS and 1 < np.median(around) < ORDINARY_MOVE


def _fault_splits(history: History, growth: np.ndarray, found: BadSplits) -> None:
    for row, factor, why in found:
        text = f"a holder would earn {growth[row] - 1:+.0%} on {{days}}, {why}."
        history.fault_step("split", text, row, factor, "prices")


def _listed_splits(history: History, growth: np.ndarray) -> BadSplits:
    """A move of a split's own size, on or near its day, is that split's doing."""
    split, priced = history.action("split"), history.priced
    for listed in np.flatnonzero(size(split) > TELLING_SPLIT):
        at, ratio = priced.searchsorted(listed), size(split[listed])
        why = f"so the split of {split[listed]:.4g} on {history.dates[listed]} was applied "
        why += f"twice or not at all. {_DECLARE}"
        near = history.unexplained(priced[max(at - NEAR_DAYS, 0) : at + NEAR_DAYS + 1])
        for row in near[size(growth[near]) > CONTRADICTION]:
            if size(size(growth[row]) / ratio) < ratio**0.2:
                yield row, ratio ** np.sign(growth[row] - 1), why
            elif row in priced[at : at + 1] and size(growth[row]) > min(np.sqrt(ratio), SPIKE):
                yield row, split_ratio(growth[row], ORDINARY_MOVE) or growth[row], why


def _slight_splits(history: History, growth: np.ndarray) -> BadSplits:
    """A small split that a holder seems to earn, far beyond an ordinary day, was applied twice."""
    split = history.values.get("split")
    if split is None or history.cross_check is not None:
        return
    why = f"the size of that day's split, as if the closes were adjusted for it already. {_DECLARE}"
    rows = history.unexplained(split != 1)
    for row in rows[(size(split[rows]) > ROUND) & (size(split[rows]) <= TELLING_SPLIT)]:
        moves = abs(np.log(growth[max(row - ORDINARY_DAYS, 0) : row + ORDINARY_DAYS]))
        step = np.log(split[row])
        alike = abs(np.log(growth[row]) - step) < abs(step) / 3
        if alike and _is_ordinary(growth, row) and abs(step) > 6 * np.nanmedian(moves):
            yield row, split[row], why


def _splits_in_nav_alone(history: History, growth: np.ndarray) -> BadSplits:
    if "nav" not in history.values:
        return
    nav = history.growth(history.values["nav"])
    for row in history.unexplained((size(growth) > JUMP) & (size(nav) < ORDINARY_MOVE)):
        if (ratio := split_ratio(growth[row] / nav[row], ROUND)) and _is_ordinary(growth, row):
            why = f"while the NAV moves {nav[row] - 1:+.1%}, as if only it were split-adjusted"
            yield row, ratio, why


def _unlisted_splits(history: History, growth: np.ndarray) -> BadSplits:
    """With no column to tell, a move of just 2:1 or 3:1 amid ordinary days is seldom a true one."""
    if history.cross_check is not None or "split" in history.values:
        return
    found = []
    for row in history.unexplained(size(growth) > SPIKE):
        ratio = split_ratio(growth[row], ROUND)
        amid_prices = not np.isnan(history.close[row - 1]) and _is_ordinary(growth, row)
        if ratio and amid_prices and _volume_allows(history, row, ratio):
            found.append((row, ratio, "as at a split that the data does not list"))
    # Closes that were declared adjusted get the benefit of the doubt once.
    if history.basis in (None, AS_TRADED) or len(found) > 1:
        yield from found


def _volume_allows(history: History, row: int, ratio: float) -> bool:
    """A split changes the shares traded by its own ratio, for good. A crash's volume is a spike."""
    volume = pd.Series(history.values.get("volume", 0.0), range(len(history.dates)))
    before = volume[max(row - ORDINARY_DAYS, 0) : row].median()
    if not before > 0:
        return True
    later = volume[row + NEAR_DAYS : row + 3 * ORDINARY_DAYS].median() / before
    spike = volume[row] / before * ratio > WILD
    return bool(later > 0 and size(later * ratio) < size(later) and not spike)
