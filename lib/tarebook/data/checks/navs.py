"""NAVs that would show a false discount or premium."""

import numpy as np

from tarebook.data.history import History
from tarebook.market.actions import TELLING_SPLIT, size

TICK = 1.1
# No fund trades at this many times its NAV, or at this fraction of it.
WIDEST_DISCOUNT = 10.0


def check(history: History) -> None:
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
        if len(wrong := history.unexplained(wrong)):
            history.put("nav", wrong, np.nan)
            history.flag(
                "corrected", "NAV tick", f"the NAV on {{days}} {why}. It was set aside.", wrong
            )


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
