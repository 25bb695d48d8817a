"""The traded price against the table's other prices: adj_close or the close, and a fund's NAV."""

import numpy as np

from tarebook.data.checks.bars import CONTRADICTION, rescale
from tarebook.data.history import AS_TRADED, BAR, CENT, SPLIT_ADJUSTED, TOTAL_RETURN, History
from tarebook.market.actions import TELLING_SPLIT, size, split_ratio

# Vendors' returns differ by up to this for no reason worth a word.
DISAGREEMENT = 1.02
# A holder's return that is further than this from adj_close's is a false gain or loss.
FALSE_GAIN = 1.05
# A gap within this of a split's ratio is that split.
EXACT = 1.005
# Growth a day beyond which adj_close holds dividends that the table does not list.
DAILY_DRIFT = 1e-5
# A NAV that moves by this much and straight back is a bad tick.
TICK = 1.1
# No fund trades at this many times its NAV, or at this fraction of it.
WIDEST_DISCOUNT = 10.0


def check(history: History) -> None:
    """Compare what a holder would earn with what the other price column shows."""
    if history.cross_check is None:
        return
    earned, shown = history.growth(), history.growth(history.cross_check)
    gap = earned / shown
    rows = history.unexplained(size(gap) > DISAGREEMENT)
    repaired = []
    if len(rows):
        # Yahoo takes a dividend off the close before, where a holder adds it to the close after.
        bare = (history.growth(history.close) * history.action("split"))[rows]
        yahoo_gap = bare / np.maximum(1 - earned[rows] + bare, 1e-9) / shown[rows]
        rows = rows[size(yahoo_gap) > DISAGREEMENT]
        repaired = _repair(history, rows, earned, shown)
    if history.checked_by == "adj_close":
        text = "adj_close disagrees with the close and its actions on {days}. It is not traded on."
        history.flag("warning", "adj_close", text, [row for row in rows if row not in repaired])
        # The larger gaps have each been repaired, flagged or accepted.
        drift = 1 / gap[size(gap) <= DISAGREEMENT].prod()
        if drift > DISAGREEMENT + DAILY_DRIFT * len(gap):
            text = f"adj_close gains {drift - 1:.0%} more than a holder. Dividends may be missing."
            advice = (
                f'Declare prices="{TOTAL_RETURN}" to trade on adj_close or, if it is the wrong '
                f'one, "{AS_TRADED}" or "{SPLIT_ADJUSTED}".'
            )
            history.doubt_basis("dividends", text, advice)


def _repair(history: History, rows: np.ndarray, earned: np.ndarray, shown: np.ndarray) -> list[int]:
    """Correct or stop on those of the disagreeing `rows` that would book a false gain or loss."""
    assert history.cross_check is not None
    gap = earned / shown
    # A close leaves out distributions, so it takes more for it to contradict adj_close.
    limit = FALSE_GAIN if history.checked_by == "adj_close" else CONTRADICTION
    by_split = rows[size(size(gap[rows]) / size(history.action("split")[rows])) < EXACT]
    beyond_rounding = rows[size(gap[rows]) > limit + CENT / history.cross_check[rows]]
    waiting = list(np.union1d(by_split, beyond_rounding))
    false = []
    while waiting:
        steps = [waiting.pop(0)]
        # A gap that the next one closes is a slip in the rows between them.
        if waiting and size(gap[steps[0]] * gap[waiting[0]]) < DISAGREEMENT:
            steps.append(waiting.pop(0))
        # Of two columns that disagree, the wilder is the wrong one.
        if size(earned[steps]).prod() > size(shown[steps]).prod():
            false += steps
            row = steps[0]
            if len(steps) > 1:
                _repair_run(history, np.arange(*steps), gap[row])
            else:
                _repair_step(history, row, earned[row], shown[row], by_split=row in by_split)
    return false


def _repair_run(history: History, rows: np.ndarray, gap: float) -> None:
    gap = split_ratio(gap, EXACT) or gap
    rescale(history, rows, 1 / gap)
    text = f"prices on {{days}} were {gap:.4g} times what {history.checked_by} shows."
    history.flag("corrected", "slip", f"{text} They were rescaled.", rows)


def _repair_step(
    history: History, row: int, earned: float, shown: float, *, by_split: bool
) -> None:
    """Correct a lasting gap between the two columns if it is a split's size, or else fault it."""
    gap, split, other = earned / shown, history.action("split")[row], history.checked_by
    paid = history.action("dividend")[row] > 0 and gap > 1
    unproved = f"a holder would earn {earned - 1:+.1%} on {{days}}, "
    unproved += f"but {other} shows {shown - 1:+.1%}."
    if by_split:
        factor = size(split) ** np.sign(gap - 1)
        history.scale([*BAR, "dividend"], factor, slice(row))
        history.scale(["volume"], 1 / factor, slice(row))
        text = f"the split on {{days}} was applied twice or not at all, as {other} shows. "
        history.flag("corrected", "split", text + "Earlier prices were rescaled.", row)
    elif other == "adj_close" and not paid and (simple := split_ratio(gap, EXACT)):
        history.put("split", row, split / simple)
        text = f"adj_close shows an unlisted split of {1 / simple:.4g} on {{days}}. It was added."
        history.flag("corrected", "split", text, row)
    elif paid:
        history.fault("contradiction", unproved, row, history.line(row, row, "dividend", "0"))
    else:
        traded = "unadjusted" if other == "adj_close" else "adj_close"
        history.fault_step("contradiction", unproved, row, gap, traded)


def check_navs(history: History) -> None:
    """Set aside the NAVs that would show a false discount or premium."""
    if "nav" not in history.values:
        return
    _match_splits(history)
    rows = np.flatnonzero(~np.isnan(history.values["nav"] + history.close))
    shares = history.action("split").cumprod()[rows]
    nav = np.diff(np.log(history.values["nav"][rows] * shares))
    price = np.diff(np.log(history.close[rows] * shares))
    out, back = nav[:-1], nav[1:]
    ticks = (np.abs(out) > np.log(TICK)) & (np.abs(out + back) < np.abs(out) / 4)
    # The way back from one tick is not the start of another.
    ticks &= (price[:-1] * np.sign(out) < np.abs(out) / 3) & ~np.append(False, ticks)[:-1]
    absurd = size(history.close / history.values["nav"]) > WIDEST_DISCOUNT
    for wrong, why in (
        (rows[1:-1][ticks], "jumps and returns while the price does not"),
        (absurd, f"is over {WIDEST_DISCOUNT:g} times off the price"),
    ):
        wrong, text = history.unexplained(wrong), f"the NAV on {{days}} {why}. It was set aside."
        history.put("nav", wrong, np.nan)
        history.flag("corrected", "NAV tick", text, wrong)


def _match_splits(history: History) -> None:
    """A split moves the price and the NAV alike, so it cannot move the discount."""
    split = history.action("split")
    for row in history.unexplained(size(split) >= TELLING_SPLIT):
        ratio = history.close / history.values["nav"]
        known = np.flatnonzero(~np.isnan(ratio))
        at = known.searchsorted(row)
        if not 0 < at < len(known):
            continue
        step = ratio[known[at - 1]] / ratio[known[at]]
        if size(size(step) / size(split[row])) < size(split[row]) ** 0.25:
            history.scale(["nav"], size(split[row]) ** np.sign(step - 1), slice(row))
            text = (
                f"before {history.dates[row]} the price and the NAV were on different sides of a "
                f"split, which showed a false {'premium' if step > 1 else 'discount'} on "
                f"{at:,} days. Those NAVs were rescaled."
            )
            history.flag("corrected", "NAV basis", text, [known[0], row])
