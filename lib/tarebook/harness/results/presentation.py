"""A run as a person reads it: a heading, notes, a figure and a page."""

from html import escape
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tarebook.book.costs import DEFAULT_COST_BPS
from tarebook.book.orders import WORDING, Reason
from tarebook.display import card, formatted, render
from tarebook.errors import TarebookError
from tarebook.harness.results.details import span
from tarebook.harness.results.recharge import MAX_BREAK_EVEN_BPS
from tarebook.text import counted, labelled, listed, with_notes

if TYPE_CHECKING:
    from tarebook.figures import Picture
    from tarebook.harness.results.run import Run


def notes(run: "Run") -> list[str]:
    """What a reader must know before trusting the summary."""
    lines = [*run.market.notes, f"Cash earns {run.market.cash_earns}."]
    margin = run.settings.maintenance_margin
    if run.record.book.balance.liquidating:
        whole = getattr(run, "whole", run)
        needed = margin * whole.weights.abs().sum(axis=1) * whole.nav.abs()
        below = whole.nav.index[whole.nav < needed]
        lines += [
            f"On {day:%Y-%m-%d} its equity fell below the maintenance margin of {margin:.0%} of "
            "its holdings, so the book was closed."
            for day in below[below <= run.nav.index[-1]][:1]
        ]
    interest, fees = run.record.daily.interest, run.record.daily.borrow_fee.sum()
    if fees or (run.record.cash < 0).any():
        lines.append(
            f"It paid ${fees:,.0f} to borrow shares, and ${abs(interest[interest < 0].sum()):,.0f} "
            "of interest on borrowed cash."
        )
    if run.fills.empty:
        lines.append("The rule never traded.")
    for label, cuts in (("Refused by the gate", run.refusals), ("Left unfilled", run.unfilled)):
        for reason, orders in cuts.groupby("reason"):
            lines.append(
                f"{label} ({reason}): ${orders.value.sum():,.0f} in "
                f"{counted(len(orders), 'order')}, first on {orders.date.min():%Y-%m-%d}."
            )
    if (run.unfilled.reason == WORDING[Reason.CASH_SHORT]).any():
        lines.append("Cash runs short whenever a fully invested book has to pay its costs.")
    gone = run.actions[run.actions.kind == "delisting"]
    if len(gone):
        names = [f"{one.symbol} ({one.date:%Y-%m-%d})" for one in gone.itertuples()]
        lines.append(
            f"{counted(len(gone), 'holding')} stopped trading for good, and each was treated as "
            f"delisted and closed at its last price: {listed(names)}. run.actions has them all."
        )
    if not run.stale.empty:
        lines.append(
            f"Stale marks: {listed(run.stale.symbol.unique(), 10)} had no price "
            f"on {counted(run.stale.date.nunique(), 'day')} while held; the last one was used."
        )
    for remark, rows in pd.DataFrame(run.record.remarks, columns=["row", "text"]).groupby("text"):
        first = run.market.dates[rows.row.min()]
        lines.append(f"{remark}: {counted(len(rows), 'time')}, first on {first}.")
    return lines


def break_even(run: "Run") -> str:
    cost, other = run.break_even_bps, run.benchmark_name
    if cost == 0:
        return f"It does not end ahead of {other} even at no cost."
    if cost > MAX_BREAK_EVEN_BPS:
        return f"It ends ahead of {other} at any cost up to {MAX_BREAK_EVEN_BPS:,.0f} bps."
    return f"Its lead over {other} is gone at a cost of {cost:.1f} bps a side."


def figure(run: "Run") -> "Picture":
    """Growth and drawdowns, as a matplotlib figure: `run.figure().savefig("growth.png")`."""
    from tarebook.figures import growth_figure

    navs = {run.name: run.nav, "equal weight": run.equal_weight.nav}
    navs[run.benchmark_name] = run.benchmark
    # In a slice such as run["2008"], the books start at different NAVs.
    navs = {name: nav / (nav.iloc[0] / run.nav.iloc[0]) for name, nav in navs.items()}
    benchmark = navs.pop(run.benchmark_name)
    return growth_figure(run.nav.index, navs, benchmark, _title(run), run.benchmark_name)


def text(run: "Run") -> str:
    return with_notes(_heading(run), repr(_summary(run)), notes=run.notes)


def printed(run: "Run") -> str:
    return f"{text(run)}\n\n{_what_next(run)}"


def html(run: "Run") -> str:
    body = card(_heading(run), figure(run), _summary(run)._repr_html_(), run.notes)
    return f'{body}<p class="jupyter-only"><i>{escape(_what_next(run))}</i></p>'


def report(run: "Run", path: str | Path, *, vouch: str = "") -> Path:
    """Write the run and its verdict as one self-contained page: `run.report("page.html")`."""
    from tarebook.harness.judge import judge
    from tarebook.workspace.code.version import described
    from tarebook.workspace.files import replacing

    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise TarebookError(f"A report is a web page, so end its name in .html: {path}.")
    verdict = judge(run, vouch=vouch)
    page = render("run.html", title=_title(run), run=run, verdict=verdict, version=described())
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8")
    return path


def _heading(run: "Run") -> str:
    settings = run.settings
    every = f"every {settings.schedule}".replace("every never", "never rebalanced")
    if not settings.schedule or (settings.every is None and run.sleeves[0].is_table):
        every = "on set dates"
    bps = settings.cost_bps
    if bps is None and "volume" not in run.market.fields:
        bps = DEFAULT_COST_BPS
    cost = "costs by liquidity" if bps is None else "costs by symbol"
    cost = f"{bps:g} bps a side" if isinstance(bps, Real) else cost
    return f"{run.name}, {span(run)}, {every}, {cost}"


def _what_next(run: "Run") -> str:
    return (
        "Next: tb.judge(run) says whether the lead is skill. Look closer with run.monthly, "
        f'run.drawdowns, run.contribution, run.trades or run["{run.nav.index[-1].year}"], and try '
        "other costs with run.recharge([0, 10, 50])."
    )


def _title(run: "Run") -> str:
    return labelled(f"{run.name} against {run.benchmark_name}", run.market.simulated)


def _summary(run: "Run") -> pd.DataFrame:
    """With a chosen benchmark under its own name."""
    return formatted(run.summary.rename(columns={"benchmark": run.benchmark_name}))
