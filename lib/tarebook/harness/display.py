"""A run as a person reads it: a table, notes and a figure."""

from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tarebook.book.orders import WORDING, Reason
from tarebook.display import card
from tarebook.harness.recharge import MAX_BREAK_EVEN_BPS
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tarebook.text import counted, labelled, listed, with_notes

if TYPE_CHECKING:
    from tarebook.figures import Picture
    from tarebook.harness.run import Run

MEASURES = {
    "total_return": ("Total return", "{:,.1%}"),
    "growth": ("Growth a year", "{:.2%}"),
    "volatility": ("Volatility a year", "{:.2%}"),
    "sharpe": ("Sharpe ratio", "{:.2f}"),
    "max_drawdown": ("Worst drawdown", "{:.1%}"),
    "turnover": ("Turnover a year, one way", "{:.0%}"),
    "exposure": ("Average exposure", "{:.0%}"),
    "cost": ("Cost a year", "{:.3%}"),
    "final_nav": ("Final NAV", "${:,.0f}"),
    "benchmark_total_return": ("Equal weight's total return", "{:,.1%}"),
    "benchmark_growth": ("Equal weight's growth a year", "{:.2%}"),
}


def formatted(measures: pd.DataFrame) -> pd.DataFrame:
    """A table with a row a measure, rounded and labelled for reading."""
    rows = {
        MEASURES[name][0]: ["n/a" if np.isnan(x) else MEASURES[name][1].format(x) for x in values]
        for name, values in measures.iterrows()
    }
    return pd.DataFrame(rows, [str(name).replace("_", " ") for name in measures.columns]).T


def heading(run: "Run") -> str:
    settings, dates = run.settings, run.nav.index
    every = f"every {settings.schedule}".replace("every never", "never rebalanced")
    if not settings.schedule or (settings.every is None and run.sleeves[0].is_table):
        every = "on set dates"
    flat = isinstance(settings.cost_bps, Real)
    cost = f"{settings.cost_bps:g} bps" if flat else "per-symbol costs"
    return f"{run.name}, {dates[1]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}, {every}, {cost} a side"


def notes(run: "Run") -> list[str]:
    market = run.market
    lines = market.notes
    lines.append(f"Cash earns {'nothing' if market.cash_rate is None else 'the given rate'}.")
    if run.record.book.balance.closed:
        gross = (run.weights.abs().sum(axis=1) * run.nav.abs()) * run.settings.maintenance_margin
        lines.append(
            f"On {(run.nav < gross).idxmax():%Y-%m-%d} its equity fell below the maintenance "
            f"margin of {run.settings.maintenance_margin:.0%} of its holdings, so the book was "
            "closed."
        )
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
    for gone in run.actions[run.actions.kind == "delisting"].itertuples():
        lines.append(
            f"{gone.symbol} was treated as delisted on {gone.date:%Y-%m-%d}, after "
            f"{DELISTED_AFTER_DAYS} days with no price, and closed at its last one."
        )
    if not run.stale.empty:
        lines.append(
            f"Stale marks: {listed(run.stale.symbol.unique(), 10)} had no price "
            f"on {counted(run.stale.date.nunique(), 'day')} while held; the last one was used."
        )
    for remark, rows in pd.DataFrame(run.record.remarks, columns=["row", "text"]).groupby("text"):
        lines.append(
            f"{remark}: {counted(len(rows), 'time')}, first on {market.dates[rows.row.min()]}."
        )
    return lines


def break_even(run: "Run") -> str:
    if run.break_even_bps == 0:
        return "It does not end ahead of equal weight even at no cost."
    if run.break_even_bps > MAX_BREAK_EVEN_BPS:
        return f"It ends ahead of equal weight at any cost up to {MAX_BREAK_EVEN_BPS:,.0f} bps."
    return f"Its lead over equal weight is gone at a cost of {run.break_even_bps:.1f} bps a side."


def survivorship(against_index: pd.DataFrame) -> str:
    gap = against_index.equal_weight.growth - against_index["index"].growth
    return (
        f"Equal weight grew {gap * 100:+.2f} points a year against the index. That gap is no "
        "rule's doing: it is the size of this universe's survivorship, together with its "
        "weighting and any dividends that the index leaves out."
    )


def figure(run: "Run") -> "Picture":
    from tarebook.figures import growth_figure

    title = labelled(f"{run.name} against equal weight", run.market.simulated)
    return growth_figure(run.nav.index.to_numpy(), {run.name: run.nav}, run.benchmark, title)


def text(run: "Run") -> str:
    return with_notes(heading(run), formatted(run.summary).to_string(), notes=run.notes)


def html(run: "Run") -> str:
    return card(heading(run), figure(run), formatted(run.summary).to_html(border=0), run.notes)
