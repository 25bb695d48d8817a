"""Impossible values and bars, and stale or zero-volume runs."""

import numpy as np

from tarebook.data.history import BAR, NO_ACTION, History, runs
from tarebook.errors import DataError
from tarebook.market.actions import size
from tarebook.tables.dated import are_gross_returns, are_not_levels

# Pence for pounds, or cents for dollars.
SLIP = 100.0
# Two values of one thing contradict each other beyond this ratio.
CONTRADICTION = 1.2
# Rounding alone can put a close this far outside its range.
ROUNDING = 1.001
# No real high is this many times its low.
WIDEST_BAR = 20.0
STALE_DAYS = 10
# Beyond these a value is as good as zero or infinite, and a ratio of two would overflow.
TINY, HUGE = 1e-30, 1e30
ZERO_VOLUME_DAYS = 3


def drop_impossible(history: History) -> None:
    """Set aside what cannot be a price, a volume or an action, before anything divides by it."""
    if are_not_levels(history.close) or are_gross_returns(history.close):
        raise DataError(
            f"{history.where}: {history.symbol} is often negative or scatters about 1, so it is "
            'not a price. For a table of returns, declare prices="returns" or "percent_returns".'
        )
    for name, cells in list(history.values.items()):
        least = 0 if name in ("volume", "dividend", "capital_gain") else TINY
        if not len(rows := np.flatnonzero((cells < least) | (cells > HUGE))):
            continue
        history.put(name, rows, NO_ACTION.get(name, np.nan))
        text = f"the {name} on {{days}} is zero, negative or infinite, and was set aside."
        history.flag("corrected", "impossible value", text, rows)
        if name == "close" and len(priced := history.priced):
            _check_ending(history, history.unexplained(rows[rows > priced[-1]]), cells[priced[-1]])


def _check_ending(history: History, zeros: np.ndarray, last_price: float) -> None:
    """Closes that end at zero are a total loss or a filler, and the two book very differently."""
    if len(zeros):
        text = (
            f"the closes are not positive from {history.dates[zeros[0]]} on. The correction "
            "books a total loss; accepting treats them as missing, and sells at the last price."
        )
        fix = history.line(zeros[0], zeros[-1], "prices", f"{last_price / 1e6:.3g}")
        history.fault("impossible value", text, zeros, fix)


def repair_closes(history: History) -> None:
    """Rescale a stray close by 100, either way, if it then fits its own high and low."""
    if history.values.keys() >= {"high", "low"} and len(rows := _stray_closes(history)):
        close, high, low = (history.values[name][rows] for name in ("close", "high", "low"))
        repaired = np.where(close > high, close / SLIP, close * SLIP)
        fits = (repaired <= high * ROUNDING) & (repaired * ROUNDING >= low)
        history.put("close", rows[fits], repaired[fits])
        text = "the close on {days} was 100 times off its own high and low, and was rescaled."
        history.flag("corrected", "100x slip", text, rows[fits])


def rescale(history: History, rows: np.ndarray, factor: float) -> None:
    """Scale the closes, and any open, high or low that had slipped with them."""
    for name in history.values.keys() & BAR[:-1]:
        ratio = history.values[name][rows] / history.close[rows]
        history.scale([name], factor, rows[size(ratio) < size(ratio / factor)])
    history.scale(["close"], factor, rows)


def _stray_closes(history: History) -> np.ndarray:
    """Closes far outside their day's range, where the range is nearer the closes around it."""
    close = history.close
    high, low = history.values.get("high", close), history.values.get("low", close)
    outside = (close > high * CONTRADICTION) | (close * CONTRADICTION < low)
    rows = history.unexplained(outside)
    if not len(rows) or not len(sound := np.flatnonzero(~outside & ~np.isnan(close))):
        return rows[:0]
    rows = rows[high[rows] >= low[rows]]
    nearby = np.interp(rows, sound, close[sound])
    return rows[size(close[rows] / nearby) > size((high[rows] + low[rows]) / 2 / nearby)]


def check_ranges(history: History) -> None:
    """Each bar against its own high and low."""
    close, values = history.close, history.values
    if not (others := values.keys() & BAR[:-1]):
        return
    opened = values.get("open", close)
    top, bottom = np.fmax(close, opened), np.fmin(close, opened)
    high, low = values.get("high", top), values.get("low", bottom)
    excess = np.fmax(top / high, low / bottom)
    wrong = (excess > CONTRADICTION) | (high > low * WIDEST_BAR)
    for row in _stray_closes(history) if wrong.any() else ():
        text = f"the close on {{days}} is {close[row]:g}, far outside that day's range "
        text += f"of {low[row]:g} to {high[row]:g}."
        history.fault("impossible bar", text, row, history.line(row, row, "prices"))
    rows = history.unexplained((excess > ROUNDING) & ~wrong)
    text = "the open or close lies outside the high and low on {days}."
    history.flag("warning", "impossible bar", text, rows)
    rows = history.unexplained(wrong)
    history.scale(others, np.nan, rows)
    text = "the open, high and low on {days} do not fit the close, and were set aside."
    history.flag("corrected", "impossible bar", text, rows)


def check_runs(history: History) -> None:
    close, volume = history.close, history.values.get("volume")
    # A run of equal pairs has one more day than it has pairs.
    stale = runs(close[1:] == close[:-1]) + np.array([0, 1])
    _flag_runs(history, stale, STALE_DAYS, "stale price", "the close does not move")
    if volume is not None and (volume > 0).any():
        idle = runs(volume == 0)
        _flag_runs(history, idle, ZERO_VOLUME_DAYS, "zero volume", "the volume is zero")


def _flag_runs(history: History, spans: np.ndarray, shortest: int, kind: str, what: str) -> None:
    lengths = spans[:, 1] - spans[:, 0]
    text = f"{what} for up to {lengths.max(initial=0):,} days on end, from {{days}}."
    history.flag("warning", kind, text, history.unexplained(spans[lengths >= shortest, 0]))
