"""The probability of backtest overfitting (Bailey, Borwein, Lopez de Prado and Zhu 2017)."""

from functools import cache
from itertools import combinations

import numpy as np

from tarebook.verdict.statistics.bootstrap import NEGLIGIBLE

BLOCKS = 16
CELLS_AT_ONCE = 50_000


@cache
def splits(blocks: int = BLOCKS) -> np.ndarray:
    """A row for each way to take half of the blocks, with 1 for those taken."""
    taken = np.array(list(combinations(range(blocks), blocks // 2)))
    return np.eye(blocks)[taken].sum(axis=1)


def overfitting_probability(returns: np.ndarray, blocks: int = BLOCKS) -> float:
    """How often the best Sharpe ratio in one half of the days is below the median in the other.

    A winner that lands on the median counts as half, so that noise gives 0.5 for any count.
    """
    if returns.shape[1] < 2 or len(returns) < 2 * blocks:
        return np.nan
    parts = np.array_split(returns, blocks)
    sums = np.array([part.sum(axis=0) for part in parts])
    squares = np.array([np.square(part).sum(axis=0) for part in parts])
    # Each split is the mirror of another, so half of them, used both ways round, make all.
    halves = splits(blocks)[splits(blocks)[:, 0] == 1]
    overfit = 0.0
    for half in np.array_split(halves, 1 + len(halves) * returns.shape[1] // CELLS_AT_ONCE):
        # This rises with the Sharpe ratio, and only the order matters.
        one, other = (
            side @ sums / np.sqrt(side @ squares + NEGLIGIBLE**2) for side in (half, 1 - half)
        )
        for chosen_on, tested_on in ((one, other), (other, one)):
            winner = np.take_along_axis(tested_on, chosen_on.argmax(axis=1)[:, None], axis=1)
            overfit += np.heaviside(np.sign(tested_on - winner).sum(axis=1), 0.5).sum()
    return float(overfit / (2 * len(halves)))
