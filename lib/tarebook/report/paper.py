"""The paper account's section of the daily report."""

from pathlib import Path

from IPython.display import display

from tarebook.figures import growth_figure
from tarebook.paper.compare import compare, slippage
from tarebook.paper.journal import read_journal
from tarebook.report import page
from tarebook.shadow import store
from tarebook.workspace.folders import find_workspace


def show_section(book: Path | str) -> None:
    """The paper part of the daily report of a spec's forward or paper book, if there is one."""
    read = store.read_book(book)
    name, kind = read.name, read.kind
    workspace = find_workspace()
    if kind == store.REHEARSAL or workspace is None:
        return
    paper = Path(book) if kind == store.PAPER else store.book_path(workspace, name, store.PAPER)
    with read_journal(paper) as journal:
        check = journal.last_check()
    if check is None or not paper.exists():
        return
    navs = compare(paper, Path(book) if kind == store.FORWARD else store.book_path(workspace, name))
    page.heading("Paper against shadow against backtest")
    if len(navs):
        last = navs.iloc[-1].dropna()
        said = ", ".join(f"{label} ${nav:,.2f}" for label, nav in last.items())
        page.say(f"At the close of {navs.index[-1]:%Y-%m-%d}: {said}.")
    if len(navs) > 1:
        books, title = dict(navs.drop(columns="backtest")), f"{name} on paper"
        display(growth_figure(navs.index.to_numpy(), books, navs.backtest, title, "backtest"))
    unpaid = f"Dividends that the paper account has not paid: ${check.unpaid:,.2f}."
    page.bullets([*(check.mismatches or ["The book matched the broker's last figures."]), unpaid])
    page.say("Realised slippage, from the midpoint at sizing to the fill. Positive is a cost.")
    table = slippage(paper).rename(columns={"traded": "traded, $", "paid": "paid, $"})
    page.table(table.map("{:,.2f}".format).assign(orders=table.orders))
