"""How few independent bets a set of strategies makes."""

from typing import NamedTuple

import numpy as np

from tarebook.verdict.statistics.bootstrap import NEGLIGIBLE

# Groups that are correlated at least this much on average, either way, are one bet.
SAME_BET = 0.5


class Bets(NamedTuple):
    """`group` numbers each column's bet from 1, and `order` puts a bet's columns side by side.

    `effective` needs no threshold: it is the participation ratio of the correlations'
    eigenvalues, which is n for n unrelated columns and 1 for copies of one.
    """

    correlation: np.ndarray
    group: np.ndarray
    order: np.ndarray
    effective: float


def independent_bets(returns: np.ndarray, same_bet: float = SAME_BET) -> Bets:
    """Cluster the columns by average linkage (Sokal and Michener 1958)."""
    from scipy.cluster.hierarchy import fcluster, leaves_list, linkage

    scaled = (returns - returns.mean(axis=0)) / np.maximum(returns.std(axis=0), NEGLIGIBLE)
    correlation = (scaled.T @ scaled / len(returns)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    count = len(correlation)
    if count == 1:
        return Bets(correlation, np.ones(1, int), np.zeros(1, int), 1.0)
    tree = linkage(1 - abs(correlation[np.triu_indices(count, 1)]), "average")
    group = fcluster(tree, 1 - same_bet, "distance")
    return Bets(correlation, group, leaves_list(tree), float(count**2 / (correlation**2).sum()))
