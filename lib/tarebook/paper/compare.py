"""The paper book beside its shadow and its backtest, and what its fills really cost."""

from pathlib import Path

import pandas as pd

from tarebook.book.costs import BPS_PER_UNIT
from tarebook.errors import TarebookError
from tarebook.paper.journal import read_journal
from tarebook.shadow import store
from tarebook.shadow.status import read_status
from tarebook.workspace.folders import require_workspace

# It leaves out the fills whose price or quote is not the real one.
_SLIPPAGE = """
    select symbol, count(*), sum(abs(filled) * quote), sum(value - filled * quote + commission)
    from orders where filled != 0 and reason not in ('simulated', 'estimated', 'recovered')
    group by symbol order by symbol"""


def slippage(paper_book: Path) -> pd.DataFrame:
    """By symbol, what fills cost beyond the midpoint that sized them, commissions included."""
    with read_journal(paper_book) as journal:
        rows = journal.db.execute(_SLIPPAGE).fetchall()
    table = pd.DataFrame(rows, columns=["symbol", "orders", "traded", "paid"]).set_index("symbol")
    return table.assign(slippage_bps=table.paid / table.traded * BPS_PER_UNIT)


def realised_costs(spec: str) -> pd.Series:
    """Slippage as a cost table for `Run.recharge`. Symbols not traded take the blended figure.

    A fill better than the midpoint is luck, so no cost is below zero.

    >>> run.recharge(tb.realised_costs("trend"))
    """
    table = slippage(store.book_path(require_workspace(), spec, store.PAPER))
    if table.empty:
        raise TarebookError(f"{spec} has no paper fills yet, so no cost has been measured.")
    blended = table.paid.sum() / table.traded.sum() * BPS_PER_UNIT
    return pd.Series({**table.slippage_bps, "default": blended}, name="cost_bps").clip(lower=0)


def compare(paper_book: Path, shadow_book: Path) -> pd.DataFrame:
    """NAV at official closes. Shadow is rescaled to start level with paper."""
    paper = read_status(paper_book)
    closes = paper.closes
    table = pd.DataFrame({"paper": closes.nav, "backtest": closes.expected_nav})
    if len(table) and shadow_book.exists() and (shadow := read_status(shadow_book)).seed:
        navs = shadow.closes.nav
        if shadow.first_day == paper.first_day:
            table.insert(1, "shadow", navs * paper.seed / shadow.seed)
        elif len(both := table.index.intersection(navs.index)):
            # An older shadow book starts level with the seed, and a younger one with paper.
            level = paper.seed if navs.index[0] < table.index[0] else table.paper[both[0]]
            table.insert(1, "shadow", navs * level / navs[both[0]])
    return table
