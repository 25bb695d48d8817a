"""Decide what a table's prices are, and turn them into prices as traded."""

import numpy as np
import pandas as pd

from tarebook.data.history import AS_TRADED, SPLIT_ADJUSTED, TOTAL_RETURN, History, rounding
from tarebook.errors import DataError
from tarebook.market.actions import TELLING_SPLIT, size
from tarebook.market.market import PRICE_FIELDS
from tarebook.text import listed

# Up to this share of a file's splits may disagree with the rest. The checks then take them up.
MAX_DISSENT = 0.2
# As a share of the price, the least that counts as adj_close showing a dividend.
VISIBLE_YIELD = 0.001
# adj_close copies the close if it fails to show over this share of the dividends.
MOSTLY = 0.8
DECLARE = (
    f'Declare prices="{TOTAL_RETURN}" if the closes include them, or else "{AS_TRADED}" or '
    f'"{SPLIT_ADJUSTED}".'
)
_LONE_CLOSE = (
    "there is no dividend or adj_close column, so dividends may be missing. "
    f'If the closes include them, declare prices="{TOTAL_RETURN}".'
)
_NONE_LISTED = "the data lists no distributions, so none are paid."
_YFINANCE_DEFAULT = (
    "a Dividends column with no Adj Close is yfinance's default export, whose closes already "
    f'include distributions, so none are paid again. If not, declare prices="{SPLIT_ADJUSTED}".'
)


def splits_are_applied(table: list[History]) -> bool:
    """Whether the closes are already split-adjusted, from what they do at the table's splits."""
    declared, headings = table[0].basis, table[0].headings
    if declared in (AS_TRADED, SPLIT_ADJUSTED):
        return declared == SPLIT_ADJUSTED
    if "adj_close" not in headings and _closes_hold_dividends(table[0]):
        return True
    jumping, smooth, slight = list[str](), list[str](), list[bool]()
    for history in table:
        rows = np.flatnonzero(history.values.get("split", 1) != 1)
        if not len(rows) or not len(priced := history.priced):
            continue
        rows = rows[(rows > priced[0]) & (rows <= priced[-1])]
        split, seen = history.values["split"][rows], priced[priced.searchsorted(rows)]
        move, telling = history.growth(history.close)[seen], size(split) > TELLING_SPLIT
        names = np.array([f"{history.symbol} on {day}" for day in history.dates[rows].tolist()])
        applied = size(move) < size(move * split)
        smooth.extend(names[telling & applied])
        jumping.extend(names[telling & ~applied])
        if "adj_close" in history.values:
            # A slight split is lost in the day's move, unless adj_close takes that move away.
            gap = move / history.growth(history.values["adj_close"])[seen]
            slight.extend((size(gap) < size(gap * split))[~telling & (gap > 0)])
    if min(len(smooth), len(jumping)) > MAX_DISSENT * (len(smooth) + len(jumping)):
        raise DataError(
            f"{table[0].where} has conflicting evidence on its price basis: the close jumps at the "
            f"splits of {listed(jumping)}, but not at those of {listed(smooth)}. "
            f'Declare prices="{AS_TRADED}" or "{SPLIT_ADJUSTED}", in tb.load or the spec.'
        )
    if smooth or jumping:
        return len(smooth) > len(jumping)
    # Only yfinance writes "Stock Splits", and its closes are always adjusted for them.
    return 2 * sum(slight) > len(slight) if slight else "stock_splits" in headings


def _closes_hold_dividends(history: History) -> bool:
    """Whether they are declared to, or the headings are those of yfinance's default export."""
    yfinance = history.headings & {"dividends", "split", "splits"} == {"dividends"}
    return history.basis == TOTAL_RETURN or (history.basis is None and yfinance)


def convert(history: History, *, applied: bool) -> None:
    """Undo the splits that were applied, and settle how distributions are earned."""
    values, split, declared = history.values, history.values.get("split"), history.basis
    adjusted, written = values.pop("adj_close", None), history.close
    # What one share held on each day has become by the last.
    later: np.ndarray | float = 1.0
    if split is not None and (split != 1).any():
        later = np.append(split[:0:-1].cumprod()[::-1], 1.0)
        if applied:
            history.scale(PRICE_FIELDS, later)
            history.scale(["volume"], 1 / later)
            # A distribution goes to the shares held before that day's split.
            history.scale(["dividend", "capital_gain"], later * split)
    if adjusted is not None and "dividend" in values and declared != TOTAL_RETURN:
        _check_by(history, adjusted, written)
        return
    if adjusted is not None:
        history.cross_check, history.checked_by = history.close / later, "close"
        _trade_on(history, adjusted * later)
    elif not _closes_hold_dividends(history):
        if "dividend" not in values:
            history.flag("note", "dividends", _NONE_LISTED if declared else _LONE_CLOSE)
        return
    elif declared is None:
        history.flag("note", "price basis", _YFINANCE_DEFAULT)
    values.pop("dividend", None)
    values.pop("capital_gain", None)


def _check_by(history: History, adjusted: np.ndarray, written: np.ndarray) -> None:
    """Make adj_close the cross-check. One that only follows the close puts dividends in doubt."""
    paid = np.flatnonzero(history.values["dividend"][1:] > 0) + 1
    before, after = history.close[paid - 1], history.close[paid] * history.action("split")[paid]
    shown = np.abs(adjusted[paid] / adjusted[paid - 1] * before / after - 1)
    share = history.values["dividend"][paid] / before
    unshown = (shown < np.minimum(share / 10, VISIBLE_YIELD)) & (share > rounding(adjusted[paid]))
    copied = np.array_equal(adjusted, written, equal_nan=True)
    if not copied and unshown.sum() <= MOSTLY * len(paid):
        history.cross_check = adjusted
    elif history.basis is None:
        text = "there are dividends on {days}, but adj_close moves as the close does, "
        text += f"so they may be counted twice. {DECLARE}"
        history.flag("fault", "counted twice", text, paid)


def _trade_on(history: History, total_return: np.ndarray) -> None:
    """Scale each row to its total-return price, keeping its discount and its traded value."""
    factor = total_return / history.close
    if np.isnan(factor).any():
        factor = pd.Series(factor).ffill().bfill().to_numpy()
    rows = np.flatnonzero(np.isnan(total_return) & ~np.isnan(history.close))
    text = "there is a close but no adj_close on {days}, so dividends may be missing there."
    history.flag("warning", "dividends", text, rows)
    history.scale(PRICE_FIELDS, factor)
    history.scale(["volume"], 1 / factor)
    history.values["close"] = np.where(np.isnan(total_return), history.close, total_return)
