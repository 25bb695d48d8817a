"""Distributions that are counted twice, or that the price never paid."""

import numpy as np

from tarebook.data.checks.bars import SLIP, TINY
from tarebook.data.checks.basis import DECLARE, VISIBLE_YIELD
from tarebook.data.history import (
    Fix,
    History,
    rounding,
    runs,
)
from tarebook.market.actions import size

# Payments as shares of the close before. An ordinary day's move can hide one under LARGE_YIELD.
CLEAR_YIELD = 0.02
LARGE_YIELD = 0.05
HUGE_YIELD = 0.25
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


def check(history: History) -> None:
    if "capital_gain" in history.values:
        _add_capital_gains(history)
    if "dividend" not in history.values:
        return
    rows, before = _paid_rows(history, "dividend")
    if not len(rows):
        return
    split, close = history.action("split")[rows], history.close[rows]
    share, fall = history.values["dividend"][rows] / before, 1 - close * split / before
    if history.cross_check is not None:
        implied = 1 - (1 - fall) / history.growth(history.cross_check)[rows]
        slack = rounding(history.cross_check[rows])
        _check_against_adjusted(history, rows, share, implied, slack)
        _check_overstated(history, rows, history.values["dividend"][rows] / before, implied, slack)
    _check_repeats(history, rows, share, fall)
    share = history.values["dividend"][rows] / before
    if history.cross_check is None:
        _check_usual_fall(history, share, fall)
    _check_units(history, rows, share, fall)
    still = rows.searchsorted(history.unexplained(rows))
    _check_against_close(history, rows[still], share[still], fall[still])


def _check_usual_fall(history: History, share: np.ndarray, fall: np.ndarray) -> None:
    """One ex-date's fall is lost in noise, but many are not. A fund at a fixed price has none."""
    ordinary = ~np.isnan(fall) & (share <= HUGE_YIELD)
    share, fall = share[ordinary], fall[ordinary]
    if len(fall) < MANY_PAYMENTS or not fall.any() or fall.sum() > share.sum() / 3:
        return
    if (share - fall).mean() > STANDARD_ERRORS * fall.std() / np.sqrt(len(fall)):
        text = "the close does not fall on ex-dates, so dividends may be counted twice."
        history.doubt_basis("counted twice", text, DECLARE)


def _check_units(history: History, rows: np.ndarray, share: np.ndarray, fall: np.ndarray) -> None:
    """Dividends in pence beside prices in pounds, or the other way round, for some or all years."""
    unpaid = (share > LARGE_YIELD) & (fall < share / 2) & (history.action("split")[rows] == 1)
    if not unpaid.any() and share.max() < share.min() * SLIP / 2:
        return
    regular = share[(share > VISIBLE_YIELD) & (share <= LARGE_YIELD)]
    # One large payment among small ones is a special dividend, and proves nothing of them.
    tiny = (share > 0) & (share < 2 * np.median(regular) / SLIP if len(regular) > 1 else False)
    steps = size(size(share[1:].clip(TINY) / share[:-1].clip(TINY)) / SLIP) < UNIT_STEP
    for wrong, factor in ((unpaid, 1 / SLIP), (tiny, SLIP)):
        for first, end in runs(wrong).T:
            since, until = rows[first], rows[end - 1]
            edges = steps[[at for at in (first - 1, end - 1) if 0 <= at < len(steps)]]
            telling = (len(edges) and edges.all()) or (factor < 1 and end - first > 1)
            if telling and len(history.unexplained(rows[first:end])):
                text = (
                    f"the dividends from {history.dates[since]} to {history.dates[until]} seem to "
                    "be in another unit than the prices, as pence are to pounds."
                )
                fix = Fix(since, until, "dividend", f"x{factor:g}")
                history.fault("false dividend", text, since, until, fix)


def _check_against_close(
    history: History, rows: np.ndarray, share: np.ndarray, fall: np.ndarray
) -> None:
    """`share` is each dividend, and `fall` that day's fall, as shares of the close before."""
    split = history.action("split")[rows]
    unpaid = (share > LARGE_YIELD) & (fall < share / 2)
    spun_off = rows[unpaid & (split > 1)]
    if len(spun_off):
        history.put("dividend", spun_off, 0.0)
        text = (
            "a spin-off on {days} is entered as both a split and a dividend. The split accounts "
            "for the whole fall in price, so the dividend was dropped."
        )
        history.flag("corrected", "counted twice", text, spun_off)
    unpaid &= split <= 1
    huge = (unpaid & (share > HUGE_YIELD)) | (share >= 1)
    for row, size_of in zip(rows[huge], share[huge], strict=True):
        text = (
            f"the dividend on {history.dates[row]} is {size_of:.0%} of the price, "
            "but the price does not fall by it."
        )
        history.fault("false dividend", text, row, row, Fix(row, row, "dividend", "0"))
    text = "the price does not fall by the large dividend on {days}."
    history.flag("warning", "false dividend", text, rows[unpaid & ~huge])


def _check_repeats(history: History, rows: np.ndarray, share: np.ndarray, fall: np.ndarray) -> None:
    """The same amount twice within days is one payment, unless a price column shows both."""
    for second in np.flatnonzero(_repeats(history, rows)):
        pair = [second - 1, second]
        misfit = np.abs(fall[pair] / share[pair] - 1)
        row = rows[pair[misfit.argmax()]] if share[second] > CLEAR_YIELD else rows[second]
        text = f"the dividend on {history.dates[row]} repeats one within days of it"
        if misfit.max() < 1 / 3 or (
            history.cross_check is not None and share[second] <= CLEAR_YIELD
        ):
            history.flag("warning", "counted twice", f"{text}. A price column allows both.", row)
        elif history.cross_check is None:
            history.put("dividend", row, 0.0)
            text += ", and the price does not fall by both. It is paid once."
            history.flag("corrected", "counted twice", text, row)
        else:
            text += ". adj_close has both, but the close does not fall by both."
            history.fault("counted twice", text, row, row, Fix(row, row, "dividend", "0"))


def _paid_rows(history: History, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The unexplained rows that pay something, and the last close before each."""
    priced = history.priced
    rows = history.unexplained(history.values[name] > 0)
    rows = rows[rows > priced[0]]
    return rows, history.close[priced[priced.searchsorted(rows) - 1]]


def _repeats(history: History, rows: np.ndarray) -> np.ndarray:
    """Which payments equal the one a day or two before. Some funds do pay every day."""
    paid = history.values["dividend"][rows]
    soon = np.concatenate([[False], np.diff(history.dates[rows]) <= REPEAT_DAYS, [False]])
    alone = soon[1:-1] & ~soon[:-2] & ~soon[2:]
    return np.append(False, alone & (paid[1:] == paid[:-1]) & (paid[1:] > 0))


def _check_against_adjusted(
    history: History, rows: np.ndarray, share: np.ndarray, implied: np.ndarray, slack: np.ndarray
) -> None:
    """`implied` is the yield that adj_close shows on each of the rows, give or take `slack`."""
    shown = implied > np.maximum(slack, VISIBLE_YIELD)
    for times in (2.0, SLIP, 1 / SLIP):
        wrong = rows[shown & (size(share / times / np.where(shown, implied, 1)) < PROOF)]
        if len(wrong):
            history.scale(["dividend"], 1 / times, wrong)
            text = f"the dividend on {{days}} was {times:g} times what adj_close shows. "
            text += "It was rescaled."
            history.flag("corrected", "counted twice", text, wrong)
    absent = (np.abs(implied) < share / 10) & (share > VISIBLE_YIELD)
    for second in np.flatnonzero(_repeats(history, rows)):
        if absent[second] != absent[second - 1]:
            row = rows[second if absent[second] else second - 1]
            history.put("dividend", row, 0.0)
            text = (
                "the dividend on {days} is listed twice but is in adj_close once. It is paid once."
            )
            history.flag("corrected", "counted twice", text, row)


def _check_overstated(
    history: History, rows: np.ndarray, share: np.ndarray, implied: np.ndarray, slack: np.ndarray
) -> None:
    """Flag dividends far above what adj_close shows, as when only closes are split-adjusted."""
    times = share / np.where(implied > VISIBLE_YIELD, implied, np.nan)
    for first, end in zip(*runs((times > OVERSTATED) & (share - implied > slack)), strict=True):
        if end - first >= OVERSTATED_RUN:
            usual, since, until = np.median(times[first:end]), rows[first], rows[end - 1]
            text = (
                f"the dividends from {history.dates[since]} to {history.dates[until]} are "
                f"about {usual:.3g} times what adj_close shows."
            )
            fix = Fix(since, until, "dividend", f"x{1 / usual:.4g}")
            history.fault("false dividend", text, since, until, fix)


def _add_capital_gains(history: History) -> None:
    """Yahoo's dividend sometimes includes that day's capital gain. The fall in price may tell."""
    dividend, gain = history.action("dividend"), history.values["capital_gain"]
    rows, before = _paid_rows(history, "capital_gain")
    del history.values["capital_gain"]
    if not gain.any():
        return
    history.values["dividend"] = dividend + gain
    could = dividend[rows] >= gain[rows]
    rows, before = rows[could], before[could]
    quiet = history.growth()[(dividend == 0) & (gain == 0)]
    quiet = np.abs(quiet[~np.isnan(quiet)] - 1)
    noise = 2 * np.median(quiet) if len(quiet) else 0.0
    # 0 if the price fell by the dividend alone, and 1 if by both.
    after = history.close[rows] * history.action("split")[rows]
    fell = (before - after - dividend[rows]) / gain[rows]
    visible = gain[rows] / before > 2 * noise
    apart = visible & (np.abs(fell - 1) < 1 / 3)
    within = ~apart & ((visible & (np.abs(fell) < 1 / 3)) | (dividend[rows] == gain[rows]))
    history.put("dividend", rows[~apart], dividend[rows[~apart]])
    text = "the dividend on {days} already includes the capital gain, which is paid once."
    history.flag("corrected", "counted twice", text, rows[within])
    text = (
        "the dividend on {days} may or may not include the capital gain. Only the dividend is "
        "paid; accept the row in the corrections file to pay both."
    )
    history.flag("warning", "counted twice", text, rows[~apart & ~within])
