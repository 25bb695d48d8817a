"""The model confidence set (Hansen, Lunde and Nason 2011), by the range statistic."""

import numpy as np

from tarebook.verdict.statistics.bootstrap import NEGLIGIBLE, tail_share

# The work grows with the number of pairs.
MAX_VARIANTS = 2_000


def confidence_p_values(returns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A column is in the set, and cannot be told from the best, at any size below its p-value."""
    mean = returns.mean(axis=0)
    noise = ((returns - mean).T @ counts.T) / len(returns)
    products = noise @ noise.T / len(counts)
    variance = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    precision = 1 / np.sqrt(np.maximum(variance, NEGLIGIBLE**2))
    order, gaps = _eliminate((mean - mean[:, None]) * precision)
    # Who leaves when depends on no draw. So the sets are built from the winner outwards, and
    # each pair is visited once, not once a step.
    noise, precision = noise[order], precision[np.ix_(order, order)]
    widest, p_values = np.zeros(len(counts)), np.ones(len(order))
    for step in reversed(range(len(order) - 1)):
        apart = abs(noise[step + 1 :] - noise[step])
        apart *= precision[step, step + 1 :, None]
        widest = np.maximum(widest, apart.max(axis=0))
        p_values[step] = tail_share(widest, gaps[step])
    return np.maximum.accumulate(p_values)[np.argsort(order)]


def _eliminate(behind: np.ndarray) -> tuple[list[int], list[float]]:
    """Drop the column furthest behind another, until none is left. Gives each, with its gap."""
    order, gaps = [], []
    rows, leader = np.arange(len(behind)), behind.argmax(axis=1)
    for _ in rows:
        worst = int(behind[rows, leader].argmax())
        order.append(worst)
        gaps.append(behind[worst, leader[worst]])
        behind[worst] = behind[:, worst] = -np.inf
        orphaned = leader == worst
        leader[orphaned] = behind[orphaned].argmax(axis=1)
    return order, gaps
