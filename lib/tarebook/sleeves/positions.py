"""The table that a rule gets by naming a parameter `positions`."""

import numpy as np
import pandas as pd

from tarebook.book.ledger import Book
from tarebook.market.market import Market


def positions_of(
    market: Market, row: int, book: Book | None, weights: np.ndarray, share: float | None
) -> pd.DataFrame:
    """The holdings with `weights` at the close of `row`: the book's, or a sleeve's by its `share`.

    Gains run from the close of the day of entry, and are a short's own: it gains as prices fall.
    """
    book = book or Book.seeded(1, len(weights))
    held, marks, factor = weights.nonzero()[0], market.carried[0], market.return_factor
    entered = market.dates.searchsorted(book.entered[held]).clip(max=row)
    growth, peak = np.ones((2, len(held)))
    for at, (first, column) in enumerate(zip(entered, held, strict=True)):
        level = marks[first : row + 1, column]
        level = level if factor is None else level * factor[first : row + 1, column]
        worth = 1 + np.sign(weights[column]) * (level / level[0] - 1)
        growth[at], peak[at] = worth[-1], worth.max()
    shares = book.shares[held]
    if share is not None:
        shares = weights[held] * share * book.balance.nav / marks[row, held]
    columns = {
        "shares": shares,
        "weight": weights[held],
        "entry_date": book.entered[held].astype("datetime64[us]"),
        "days_held": row - entered,
        "gain": growth - 1,
        "drawdown": growth / peak - 1,
    }
    return pd.DataFrame(columns, pd.Index([market.symbols[x] for x in held], "str", name="symbol"))
