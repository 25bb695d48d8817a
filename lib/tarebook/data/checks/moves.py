"""Large moves: other units, splits gone wrong, reused tickers, and jumps that may be true."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from tarebook.data.checks.bars import CONTRADICTION, SLIP
from tarebook.data.history import (
    AS_TRADED,
    BAR,
    CORRECTIONS_FILE,
    Fix,
    History,
    gaps,
)
from tarebook.market.actions import TELLING_SPLIT, size, split_ratio

# Sizes are ratios either way: 1.45 is a rise of 45% or a fall of 31%.
JUMP = 1.45
ROUND = 1.03
# A reversed jump is a fault if it is over WILD or, amid calm days, a round ratio or over SPIKE.
SPIKE, WILD = 1.9, 5.0
NEAR_DAYS = 5
ORDINARY_DAYS = 20
ORDINARY_MOVE = 1.05
# No halt that lasts this long is likely to end at over twice the price.
REUSED_AFTER, REUSED_RISE = np.timedelta64(90, "D"), 2.0


def check(history: History) -> None:
    growth = history.growth()
    _check_slight_splits(history, growth)
    if not (growth > CONTRADICTION).any() and not (growth < 1 / CONTRADICTION).any():
        return
    if _repair_adjusted_rows(history, growth):
        growth = history.growth()
    for rule in (
        _check_reuse,
        _check_slips,
        _check_reversals,
        _check_splits,
        _check_against_nav,
        _check_unlisted_splits,
    ):
        rule(history, growth)
    rows = history.unexplained(size(growth) > JUMP)
    if len(rows):
        largest = growth[rows[size(growth[rows]).argmax()]] - 1
        text = f"the price jumps on {{days}}, by as much as {largest:+.0%}. It is taken as true."
        history.flag("warning", "jump", text, rows)


def scale_before(history: History, row: int, factor: float, column: str = "prices") -> Fix:
    """The correction that scales every price before `row`."""
    priced = history.priced
    return Fix(None, priced[priced.searchsorted(row) - 1], column, f"x{factor:.10g}")


def _check_reuse(history: History, growth: np.ndarray) -> None:
    """A leap after a long gap means a reused ticker. A fall does not, so holders take the loss."""
    for first, row in gaps(history.close):
        last, day = history.dates[first - 1], history.dates[row]
        leaps = day - last > REUSED_AFTER and growth[row] > REUSED_RISE
        if leaps and len(history.unexplained(np.array([row]))):
            text = (
                f"with no price since {last}, it trades on {day} at {growth[row]:.3g} times the "
                "last, and is taken for a new security. If it is the same one, add this line to "
                f"{CORRECTIONS_FILE}:\n{history.line(Fix(row, row, 'accept', ''))}"
            )
            history.flag("corrected", "reused ticker", text, row)
            history.explained.append((day, day))


def _check_slips(history: History, growth: np.ndarray) -> None:
    """Flag prices that are 100 times off. Which unit is right is a guess, so none is corrected."""
    rows = history.unexplained(size(size(growth) / SLIP) < JUMP)
    steps = np.sign(growth[rows] - 1)
    if len(set(steps)) < 2:
        for row, step in zip(rows, steps, strict=True):
            text = f"the price moves {growth[row]:.4g}-fold on {history.dates[row]}, "
            text += "as if between pence and pounds."
            history.fault("100x slip", text, row, row, scale_before(history, row, SLIP**step))
        return
    edges, levels = [history.priced[0], *rows, history.priced[-1] + 1], np.append(0, steps.cumsum())
    usual = max(levels, key=lambda level: np.diff(edges)[levels == level].sum())
    for (first, end), level in zip(pairwise(edges), levels - usual, strict=True):
        if level:
            _reversed(history, "100x slip", first, end, SLIP**level)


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


def _repair_adjusted_rows(history: History, growth: np.ndarray) -> bool:
    """A few rows that are off by exactly the symbol's next split had it applied by mistake."""
    repaired, split = False, history.action("split")
    for first, end, factor in _reversals(history, growth):
        later = split[end + 1 :][split[end + 1 :] != 1]
        if len(later) and size(factor * later[0]) < ROUND:
            rescale(history, np.arange(first, end), later[0])
            text = "prices on {days} alone were adjusted for the next split, and were rescaled."
            history.flag("corrected", "split", text, np.arange(first, end))
            repaired = True
    return repaired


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
        for row in history.unexplained(priced[max(at - NEAR_DAYS, 0) : at + NEAR_DAYS + 1]):
            moved = size(growth[row])
            alike = size(moved / ratio) < ratio**0.2
            on_the_day = row in priced[at : at + 1] and moved > min(np.sqrt(ratio), SPIKE)
            if moved > CONTRADICTION and (alike or on_the_day):
                text = (
                    f"a holder would earn {growth[row] - 1:+.0%} on {history.dates[row]}, so the "
                    f"split of {split[listed]:.4g} on {history.dates[listed]} was applied twice or "
                    "not at all. If that is so of the whole file, declare its basis with prices=."
                )
                factor = split_ratio(growth[row], ORDINARY_MOVE) or growth[row]
                if alike:
                    factor = ratio ** np.sign(growth[row] - 1)
                history.fault("split", text, row, row, scale_before(history, row, factor))


def _check_slight_splits(history: History, growth: np.ndarray) -> None:
    """A small split that a holder seems to earn, far beyond an ordinary day, was applied twice."""
    split = history.values.get("split")
    if split is None or history.cross_check is not None:
        return
    rows = history.unexplained(split != 1)
    for row in rows[(size(split[rows]) > ROUND) & (size(split[rows]) <= TELLING_SPLIT)]:
        moves = abs(np.log(growth[max(row - ORDINARY_DAYS, 0) : row + ORDINARY_DAYS]))
        step = np.log(split[row])
        alike = abs(np.log(growth[row]) - step) < abs(step) / 3
        if alike and _is_ordinary(growth, row) and abs(step) > 6 * np.nanmedian(moves):
            text = (
                f"a holder would earn {growth[row] - 1:+.0%} on {history.dates[row]}, the size of "
                "that day's split, as if the closes were adjusted for it already. If that is so of "
                "the whole file, declare its basis with prices=."
            )
            history.fault("split", text, row, row, scale_before(history, row, split[row]))


def _check_unlisted_splits(history: History, growth: np.ndarray) -> None:
    """With no column to tell, a move of just 2:1 or 3:1 amid ordinary days is seldom a true one."""
    if history.cross_check is not None or "split" in history.values:
        return
    found = {}
    for row in history.unexplained(size(growth) > SPIKE):
        ratio = split_ratio(growth[row], ROUND)
        overnight = not np.isnan(history.close[row - 1])
        if (
            ratio
            and overnight
            and _is_ordinary(growth, row)
            and _volume_allows(history, row, ratio)
        ):
            found[row] = ratio
    # Closes that were declared adjusted get the benefit of the doubt once.
    if history.basis in (None, AS_TRADED) or len(found) > 1:
        for row, ratio in found.items():
            text = (
                f"the price moves {growth[row] - 1:+.0%} on {history.dates[row]}, as at a split "
                "that the data does not list."
            )
            history.fault("split", text, row, row, scale_before(history, row, ratio))


def _volume_allows(history: History, row: int, ratio: float) -> bool:
    """A split changes the shares traded by its own ratio, for good. A crash's volume is a spike."""
    volume = pd.Series(history.values.get("volume", 0.0), range(len(history.dates)))
    before = volume[max(row - ORDINARY_DAYS, 0) : row].median()
    if not before > 0:
        return True
    later = volume[row + NEAR_DAYS : row + 3 * ORDINARY_DAYS].median() / before
    spike = volume[row] / before * ratio > WILD
    return bool(later > 0 and size(later * ratio) < size(later) and not spike)


def _check_against_nav(history: History, growth: np.ndarray) -> None:
    if "nav" not in history.values:
        return
    nav = history.growth(history.values["nav"])
    for row in history.unexplained((size(growth) > JUMP) & (size(nav) < ORDINARY_MOVE)):
        simple = split_ratio(growth[row] / nav[row], ROUND)
        if simple and _is_ordinary(growth, row):
            text = (
                f"the price moves {growth[row] - 1:+.0%} on {history.dates[row]} while the NAV "
                f"moves {nav[row] - 1:+.1%}, as if only the NAV were adjusted for a split."
            )
            history.fault("split", text, row, row, scale_before(history, row, simple))
