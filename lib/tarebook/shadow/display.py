"""A book's status in words and tables, for the terminal and the daily report alike."""

import pandas as pd

from tarebook.shadow.criteria import MEANING
from tarebook.shadow.status import Status
from tarebook.shadow.store import FORWARD, REHEARSAL

REHEARSED = "This is a rehearsal on past days, none of which counts towards the exit criteria."


def headline(status: Status) -> str:
    count = len(status.attention)
    needs = {0: "Nothing needs", 1: "One thing needs"}.get(count, f"{count} things need")
    book = f"the {status.kind} book {status.name}"
    return f"{needs} attention in {book}, as of {status.runs.date.max()}."


def standing(status: Status) -> list[str]:
    if not status.state:
        return ["No run has succeeded yet, so the book is not seeded."]
    lines = [
        f"NAV ${status.nav:,.2f} on {status.last_day}, of which ${status.cash:,.2f} is cash; "
        f"seeded with ${status.seed:,.2f} on {status.first_day}. "
        f"Days run: {status.days:,}; missed: {status.missed_days:,}.",
        f"Data: {status.data}",
    ]
    if len(status.closes):
        last = status.closes.iloc[-1].round(2) + 0.0
        causes = ", ".join(f"{name.replace('_', ' ')} {last[name]:+,.2f}" for name in status.causes)
        lines.insert(
            1,
            f"At the close of {status.closes.index[-1]:%Y-%m-%d}: ${last.nav:,.2f} against an "
            f"expected ${last.expected_nav:,.2f}, a gap of {last.gap:+,.2f} ({causes}).",
        )
    if status.not_traded:
        amounts = ", ".join(f"${usd:,.2f} ({why})" for why, usd in status.not_traded.items())
        lines.append(f"Not traded since the first day: {amounts}.")
    if status.kind == REHEARSAL:
        lines.append(REHEARSED)
    if status.kind == FORWARD and status.beyond_repair:
        lines.append(
            f"This book cannot meet its exit criteria, as {' and '.join(status.beyond_repair)}. "
            f"To count afresh, run `tarebook shadow {status.name} --restart`; bids and asks need "
            "Alpaca's keys."
        )
    return lines


def criteria_table(status: Status) -> pd.DataFrame:
    rows = [
        (name.replace("_", " "), "n/a" if value is None else f"{round(value, 1):g}", target, state)
        for name, state, value, target in status.criteria
    ]
    return pd.DataFrame(rows, columns=["criterion", "so far", "target", "state"])


def positions_table(status: Status) -> pd.DataFrame:
    return _formatted(status.positions.sort_values("value", ascending=False))


def last_fills_table(status: Status) -> pd.DataFrame:
    """The newest day's fills, under its date."""
    fills = status.fills
    newest = fills[fills.date == fills.date.max()].drop(columns="date")
    return _formatted(newest.set_index("symbol").rename_axis(f"traded {fills.date.max()}"))


def summary(status: Status) -> str:
    attention = [f"  ! {note}" for note in status.attention]
    return "\n".join([headline(status), *attention, *standing(status)])


def as_text(status: Status) -> str:
    return f"{summary(status)}\n\n{criteria_table(status).to_string(index=False)}\n{MEANING}"


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    numbers = table.select_dtypes("number")
    forms = {name: "{:.1%}" if name == "weight" else "{:,.2f}" for name in numbers}
    return table.assign(**{name: table[name].map(form.format) for name, form in forms.items()})
