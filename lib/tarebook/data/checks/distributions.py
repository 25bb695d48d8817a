"""Distributions that are counted twice, or that the price never paid.

On each day that pays, `share` is the dividend, `fall` the close's fall, and `implied` the dividend
that adj_close shows, all as shares of the close before.
"""

import numpy as np

from tarebook.data.checks.bars import SLIP, TINY
from tarebook.data.checks.basis import DECLARE, VISIBLE_YIELD
from tarebook.data.history import History, rounding, runs
from tarebook.market.actions import size

# An ordinary day's move can hide a payment under LARGE_YIELD.
CLEAR_YIELD, LARGE_YIELD, HUGE_YIELD = 0.02, 0.05, 0.25
# How nearly adj_close must imply an amount to prove it.
PROOF = 1.05
# The payments, and the standard errors, needed to show that closes do not fall on ex-dates.
MANY_PAYMENTS, STANDARD_ERRORS = 12, 4.0
# A fault: OVERSTATED_RUN payments in a row, each over OVERSTATED times what adj_close shows.
OVERSTATED_RUN, OVERSTATED = 3, 1.4
# How nearly one yield must be 100 times the next to show a change of unit.
UNIT_STEP = 1.4
# Three trading days, with a weekend among them. A weekly payer's gap is longer.
REPEAT_DAYS = np.timedelta64(5, "D")
TWICE, FALSE = "counted twice", "false dividend"


def check(history: History) -> None:
    if "capital_gain" in history.values:
        _add_capital_gains(history, history.values.pop("capital_gain"))
    if "dividend" not in history.values:
        return
    rows, before = _paying(history, history.values["dividend"])
    if not len(rows):
        return
    share = history.values["dividend"][rows] / before
    fall = 1 - history.close[rows] * history.action("split")[rows] / before
    if history.cross_check is None:
        _check_repeats(history, rows, share, fall, np.zeros(len(rows), bool))
        _check_usual_fall(history, history.values["dividend"][rows] / before, fall)
    else:
        implied = 1 - (1 - fall) / history.growth(history.cross_check)[rows]
        slack = rounding(history.cross_check[rows])
        shown = np.where(implied > VISIBLE_YIELD, implied, np.nan)
        _repair_multiples(history, rows, np.where(shown > slack, share / shown, np.nan))
        unshown = (np.abs(implied) < share / 10) & (share > VISIBLE_YIELD)
        _check_repeats(history, rows, share, fall, unshown)
        _check_overstated(history, rows, history.values["dividend"][rows] / before, shown, slack)
    share = history.values["dividend"][rows] / before
    _check_units(history, rows, share, fall)
    still = rows.searchsorted(history.unexplained(rows))
    _check_against_close(history, rows[still], share[still], fall[still])


def _paying(history: History, paid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unexplained rows that pay something, and the last close before each."""
    priced, rows = history.priced, history.unexplained(paid > 0)
    rows = rows[rows > priced[0]]
    return rows, history.close[priced[priced.searchsorted(rows) - 1]]


def _fault(history: History, kind: str, text: str, rows: np.ndarray, value: str) -> None:
    history.fault(kind, text, rows, history.line(np.min(rows), np.max(rows), "dividend", value))


def _drop(history: History, rows: np.ndarray, text: str) -> None:
    history.put("dividend", rows, 0.0)
    history.flag("corrected", TWICE, text, rows)


def _repair_multiples(history: History, rows: np.ndarray, times: np.ndarray) -> None:
    """`times` is each dividend as a multiple of what adj_close shows."""
    for multiple in (2.0, SLIP, 1 / SLIP):
        if len(wrong := rows[size(times / multiple) < PROOF]):
            history.scale(["dividend"], 1 / multiple, wrong)
            text = f"the dividend on {{days}} was {multiple:g} times what adj_close shows."
            history.flag("corrected", TWICE, f"{text} It was rescaled.", wrong)


def _check_repeats(
    history: History, rows: np.ndarray, share: np.ndarray, fall: np.ndarray, unshown: np.ndarray
) -> None:
    """The same amount twice within days is one payment, unless a price column shows both."""
    paid, adjusted = history.values["dividend"][rows], history.cross_check is not None
    for first, second in runs(np.diff(history.dates[rows]) <= REPEAT_DAYS):
        # A longer run is a fund that pays every day.
        if second - first > 1 or paid[first] != paid[second]:
            continue
        pair, clear = [first, second], share[second] > CLEAR_YIELD
        misfit = np.abs(fall[pair] / share[pair] - 1)
        row = rows[pair[misfit.argmax()] if clear else second]
        text = "the dividend on {days} repeats one within days of it"
        if unshown[first] != unshown[second]:
            row = rows[second if unshown[second] else first]
            _drop(history, row, f"{text}, and adj_close has only one. It is paid once.")
        elif misfit.max() < 1 / 3 or (adjusted and not clear):
            history.flag("warning", TWICE, f"{text}. A price column allows both.", row)
        elif not adjusted:
            _drop(history, row, f"{text}, and the price does not fall by both. It is paid once.")
        else:
            text += ". adj_close has both, but the close does not fall by both."
            _fault(history, TWICE, text, row, "0")


def _check_overstated(
    history: History, rows: np.ndarray, share: np.ndarray, implied: np.ndarray, slack: np.ndarray
) -> None:
    """Flag dividends far above what adj_close shows, as when only closes are split-adjusted."""
    times = share / implied
    for first, end in runs((times > OVERSTATED) & (share - implied > slack)):
        if end - first >= OVERSTATED_RUN:
            usual = np.median(times[first:end])
            text = f"the dividends from {{span}} are about {usual:.3g} times what adj_close shows."
            _fault(history, FALSE, text, rows[first:end], f"x{1 / usual:.4g}")


def _check_usual_fall(history: History, share: np.ndarray, fall: np.ndarray) -> None:
    """One ex-date's fall is lost in noise, but many are not. A fund at a fixed price has none."""
    ordinary = ~np.isnan(fall) & (share <= HUGE_YIELD)
    share, fall = share[ordinary], fall[ordinary]
    if len(fall) < MANY_PAYMENTS or not fall.any() or fall.sum() > share.sum() / 3:
        return
    if (share - fall).mean() > STANDARD_ERRORS * fall.std() / np.sqrt(len(fall)):
        text = "the close does not fall on ex-dates, so dividends may be counted twice."
        history.doubt_basis(TWICE, text, DECLARE)


def _check_units(history: History, rows: np.ndarray, share: np.ndarray, fall: np.ndarray) -> None:
    """Dividends in pence beside prices in pounds, or the other way round, for some or all years."""
    unpaid = (share > LARGE_YIELD) & (fall < share / 2) & (history.action("split")[rows] == 1)
    if not unpaid.any() and share.max() < share.min() * SLIP / 2:
        return
    regular = share[(share > VISIBLE_YIELD) & (share <= LARGE_YIELD)]
    # One large payment among small ones is a special dividend, and proves nothing of them.
    tiny = (share > 0) & (share < 2 * np.median(regular) / SLIP if len(regular) > 1 else False)
    steps = size(size(share[1:].clip(TINY) / share[:-1].clip(TINY)) / SLIP) < UNIT_STEP
    text = "the dividends from {span} seem to be in another unit than the prices, such as pence."
    for wrong, factor in ((unpaid, 1 / SLIP), (tiny, SLIP)):
        for first, end in runs(wrong):
            edges = steps[[at for at in (first - 1, end - 1) if 0 <= at < len(steps)]]
            telling = (len(edges) and edges.all()) or (factor < 1 and end - first > 1)
            if telling and len(history.unexplained(rows[first:end])):
                _fault(history, FALSE, text, rows[first:end], f"x{factor:g}")


def _check_against_close(
    history: History, rows: np.ndarray, share: np.ndarray, fall: np.ndarray
) -> None:
    split = history.action("split")[rows]
    unpaid = (share > LARGE_YIELD) & (fall < share / 2)
    text = (
        "a spin-off on {days} is entered as both a split and a dividend. The split accounts "
        "for the whole fall in price, so the dividend was dropped."
    )
    _drop(history, rows[unpaid & (split > 1)], text)
    unpaid &= split <= 1
    huge = (unpaid & (share > HUGE_YIELD)) | (share >= 1)
    for row, part in zip(rows[huge], share[huge], strict=True):
        text = f"the dividend on {{days}} is {part:.0%} of the price, which does not fall by it."
        _fault(history, FALSE, text, row, "0")
    text = "the price does not fall by the large dividend on {days}."
    history.flag("warning", FALSE, text, rows[unpaid & ~huge])


def _add_capital_gains(history: History, gain: np.ndarray) -> None:
    """Yahoo's dividend sometimes includes that day's capital gain. The fall in price may tell."""
    if not gain.any():
        return
    dividend, (rows, before) = history.action("dividend"), _paying(history, gain)
    history.values["dividend"] = dividend + gain
    could = dividend[rows] >= gain[rows]
    rows, before = rows[could], before[could]
    quiet = history.growth()[(dividend == 0) & (gain == 0)]
    quiet = np.abs(quiet[~np.isnan(quiet)] - 1)
    noise = 2 * np.median(quiet) if len(quiet) else 0.0
    after = history.close[rows] * history.action("split")[rows]
    # 0 if the price fell by the dividend alone, and 1 if by both.
    fell = (before - after - dividend[rows]) / gain[rows]
    visible = gain[rows] / before > 2 * noise
    apart = visible & (np.abs(fell - 1) < 1 / 3)
    within = ~apart & ((visible & (np.abs(fell) < 1 / 3)) | (dividend[rows] == gain[rows]))
    history.put("dividend", rows[~apart], dividend[rows[~apart]])
    text = "the dividend on {days} already includes the capital gain, which is paid once."
    history.flag("corrected", TWICE, text, rows[within])
    text = (
        "the dividend on {days} may or may not include the capital gain. Only the dividend is "
        "paid; accept the row in the corrections file to pay both."
    )
    history.flag("warning", TWICE, text, rows[~apart & ~within])
