"""Tell a table of securities from one security's fields under headings that we do not know."""

import json
import re
from collections.abc import Iterable
from itertools import permutations

import numpy as np
import pandas as pd

from tarebook.calendar import MAX_DAILY_SPACING, spacing
from tarebook.market.actions import size
from tarebook.tables.dated import are_not_levels
from tarebook.text import listed

# No vendor gives one security more columns than this.
MAX_FIELDS = 40
# No price moves by this ratio on half of its days, or in half of its weeks or months.
WILD_DAY, WILD_PERIOD = 1.15, 1.3
# A volume or an id is at least this large, and often this many times the price.
LEAST_COUNT = 1000
# A day's open, high, low and close are usually this near each other.
NEAR = 0.05
LEAST_ROWS = 10
_TICKER = re.compile(r"[\^A-Z0-9][-A-Z0-9.=_&/~ ]*|[a-z]{1,4}")


def are_words(headings: Iterable[str]) -> bool:
    """Whether any of these is written as a word, and not as a ticker."""
    return not all(map(_TICKER.fullmatch, headings))


def how_to_declare(headings: list[str]) -> str:
    line = json.dumps(dict.fromkeys([x[:40] for x in headings[:20]], ""), ensure_ascii=False)
    return (
        f"To say what its headings mean, fill in columns={line} with date, symbol, open, high, "
        'low, close, adj_close or volume. A spec takes columns = { "HEADING" = "close" }, and '
        "`tarebook data check` takes --column HEADING=close."
    )


def why_not_symbols(table: pd.DataFrame) -> str | None:
    """The sign, if any, that these are one security's fields. Words for headings count as one."""
    width, worded = table.shape[1], are_words(table)
    if not 1 < width <= MAX_FIELDS or len(table) < 3:
        return None
    if signed := [name for name in table if are_not_levels(table[name].to_numpy())]:
        # If all are, it is a table of returns, which has a message of its own.
        return f"{listed(signed)} is often negative" if len(signed) < width else None
    table = table.where((table > 0) & (table < np.inf)).dropna(axis=1, how="all")
    for name in table.columns[table.median() >= LEAST_COUNT]:
        if _is_a_count(table, name, worded=worded):
            return f"{name} looks like a volume or an id"
    logs = np.log(table.dropna())
    if logs.empty or (len(logs) < LEAST_ROWS and not (worded and width >= 4)):
        return None
    alike = max((_moving_with(logs, name) for name in logs), key=len)
    enough = worded and len(logs) >= LEAST_ROWS and len(alike) >= min(3, width)
    return f"{listed(alike)} move as one price" if enough or _form_bars(logs, alike) else None


def _is_a_count(table: pd.DataFrame, name: str, *, worded: bool) -> bool:
    """Whether a column moves too wildly for a price, dwarfs the others, or never moves."""
    cells, dates = table[name].dropna(), table.index.to_numpy("datetime64[D]")
    whole = (cells % 1 == 0).all()
    limit = WILD_DAY if spacing(dates) <= MAX_DAILY_SPACING else WILD_PERIOD
    if size(cells / cells.shift()).median() > limit:
        return whole or worded
    vast = worded and cells.median() > LEAST_COUNT * table.median().min()
    # A fund that is pegged has a round price, and an id seldom is round.
    fixed = cells.nunique() == 1 and len(cells) >= LEAST_ROWS and cells.iloc[0] % 100
    return bool(whole and (vast or fixed))


def _moving_with(logs: pd.DataFrame, name: str) -> list[str]:
    """The columns that stay within a day's range of this one, while both move further than that."""
    gaps, moved = logs.to_numpy() - logs[[name]].to_numpy(), logs.to_numpy().std(axis=0)
    near = (np.median(abs(gaps), axis=0) < NEAR) & gaps.any(axis=0)
    # Two columns agree by chance far more often than three do.
    share = 0.7 if logs.shape[1] > 2 else 0.3
    tight = gaps.std(axis=0) < share * np.minimum(moved, logs[name].std())
    if len(logs) < LEAST_ROWS:
        tight = moved > 0
    return list(logs.columns[(near & tight) | (logs.columns == name)])


def _form_bars(logs: pd.DataFrame, alike: list[str]) -> bool:
    """Whether half of the columns move as one, with one of them always between two others."""
    if 2 * len(alike) < logs.shape[1] or len(alike) > 6:
        return False
    triples = permutations([logs[name].to_numpy() for name in alike], 3)
    return any(((low <= close) & (close <= high)).mean() > 0.98 for low, close, high in triples)
