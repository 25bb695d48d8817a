"""Decide what a table's prices are, and turn them into prices as traded."""

import numpy as np

from tarebook.data.history import AS_TRADED, BAR, SPLIT_ADJUSTED, TOTAL_RETURN, History, rounding
from tarebook.errors import DataError
from tarebook.market.actions import TELLING_SPLIT, size
from tarebook.text import listed

# Up to this share of a file's splits may disagree with the rest. The checks then take them up.
MAX_DISSENT = 0.2
# As a share of the price, the least that counts as adj_close showing a dividend.
VISIBLE_YIELD = 0.001
MOSTLY = 0.8
PRICES = (*BAR, "nav")


def splits_are_applied(table: list[History]) -> bool:
    """Whether the closes are already split-adjusted, from what they do at the table's splits."""
    declared, headings = table[0].basis, table[0].headings
    if declared in (AS_TRADED, SPLIT_ADJUSTED):
        return declared == SPLIT_ADJUSTED
    if "adj_close" not in headings and _closes_hold_dividends(table[0]):
        return True
    telling: dict[bool, list[str]] = {True: [], False: []}
    slight: list[bool] = []
    for history in table:
        split = history.values.get("split")
        if split is None or not len(rows := np.flatnonzero(split != 1)):
            continue
        growth, priced = history.growth(history.close), history.priced
        rows = rows[(rows > priced[0]) & (rows <= priced[-1])] if len(priced) else rows[:0]
        for row, seen in zip(rows, priced[priced.searchsorted(rows)], strict=True):
            if size(split[row]) > TELLING_SPLIT:
                applied = bool(size(growth[seen]) < size(growth[seen] * split[row]))
                telling[applied].append(f"{history.symbol} on {history.dates[row]}")
            elif "adj_close" in history.values:
                gap = growth[seen] / history.growth(history.values["adj_close"])[seen]
                if gap > 0:
                    slight.append(size(gap) < size(gap * split[row]))
    counts = len(telling[True]), len(telling[False])
    if min(counts) > MAX_DISSENT * sum(counts):
        raise DataError(
            f"{table[0].where} has conflicting evidence on its price basis: the close jumps at the "
            f"splits of {listed(telling[False])}, but not at those of {listed(telling[True])}. "
            f'Declare prices="{AS_TRADED}" or "{SPLIT_ADJUSTED}", in tb.load or the spec.'
        )
    if sum(counts):
        return counts[0] > counts[1]
    # Only yfinance writes "Stock Splits", and its closes are always adjusted for them.
    return 2 * sum(slight) > len(slight) if slight else "stock_splits" in headings


def _closes_hold_dividends(history: History) -> bool:
    yfinance_default = "dividends" in history.headings and not history.headings & {
        "split",
        "splits",
    }
    return history.basis == TOTAL_RETURN or (history.basis is None and yfinance_default)


def convert(history: History, *, applied: bool) -> None:
    """Undo the splits that were applied, and settle how distributions are earned."""
    values, split, declared = history.values, history.values.get("split"), history.basis
    adjusted, written = values.pop("adj_close", None), history.close
    later: np.ndarray | float = 1.0
    if split is not None and (split != 1).any():
        later = np.append(split[:0:-1].cumprod()[::-1], 1.0)
        if applied:
            history.scale(PRICES, later)
            history.scale(["volume"], 1 / later)
            # A distribution goes to the shares held before that day's split.
            history.scale(["dividend", "capital_gain"], later * split)
    if adjusted is not None and ("dividend" not in values or declared == TOTAL_RETURN):
        history.cross_check, history.traded_column = history.close / later, "adj_close"
        _trade_on(history, adjusted * later)
    elif adjusted is not None or not _closes_hold_dividends(history):
        history.cross_check = _cross_check(history, adjusted, written)
        if "dividend" not in values:
            history.flag("note", "dividends", _LONE_CLOSE if declared is None else _NONE_LISTED)
        return
    elif declared is None:
        history.flag("note", "price basis", _YFINANCE_DEFAULT)
    values.pop("dividend", None)
    values.pop("capital_gain", None)


def _cross_check(
    history: History, adjusted: np.ndarray | None, written: np.ndarray
) -> np.ndarray | None:
    """An adj_close that only follows the close proves nothing, and puts dividends in doubt."""
    if adjusted is None:
        return None
    paid = np.flatnonzero(history.action("dividend")[1:] > 0) + 1
    if not np.array_equal(adjusted, written, equal_nan=True):
        before, after = history.close[paid - 1], history.close[paid] * history.action("split")[paid]
        shown = np.abs(adjusted[paid] / adjusted[paid - 1] * before / after - 1)
        share = history.action("dividend")[paid] / before
        unshown = (shown < np.minimum(share / 10, VISIBLE_YIELD)) & (
            share > rounding(adjusted[paid])
        )
        if unshown.sum() <= MOSTLY * len(paid):
            return adjusted
    if history.basis is None:
        history.flag("fault", "counted twice", _COPIED_CLOSE, paid)
    return None


def _trade_on(history: History, total_return: np.ndarray) -> None:
    """Scale each row to its total-return price, keeping its discount and its traded value."""
    factor = total_return / history.close
    known = np.flatnonzero(~np.isnan(factor))
    if 0 < len(known) < len(factor):
        factor = factor[known[(known.searchsorted(np.arange(len(factor)), "right") - 1).clip(0)]]
    history.flag(
        "warning",
        "dividends",
        "there is a close but no adj_close on {days}, so dividends may be missing there.",
        np.flatnonzero(np.isnan(total_return) & ~np.isnan(history.close)),
    )
    history.scale(PRICES, factor)
    history.scale(["volume"], 1 / factor)
    history.values["close"] = np.where(np.isnan(total_return), history.close, total_return)


_LONE_CLOSE = (
    "there is no dividend or adj_close column, so dividends may be missing. "
    f'If the closes include them, declare prices="{TOTAL_RETURN}".'
)
DECLARE = (
    f'Declare prices="{TOTAL_RETURN}" if the closes include them, or else "{AS_TRADED}" or '
    f'"{SPLIT_ADJUSTED}".'
)
_COPIED_CLOSE = (
    "there are dividends on {days}, but adj_close moves as the close does, so they may be counted "
    f"twice. {DECLARE}"
)
_NONE_LISTED = "the data lists no distributions, so none are paid."
_YFINANCE_DEFAULT = (
    "a Dividends column with no Adj Close is yfinance's default export, whose closes already "
    f'include distributions, so none are paid again. If not, declare prices="{SPLIT_ADJUSTED}".'
)
