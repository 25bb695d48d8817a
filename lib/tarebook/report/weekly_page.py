"""The sections of the weekly write-up. Each shows its facts, or says why it has none."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from IPython.display import display

from tarebook.figures.gap import book_figure
from tarebook.report import page
from tarebook.report.week import Week
from tarebook.report.weekly import MAX_LINES, Weekly, percent, some, summary, usd
from tarebook.report.weekly_books import BookWeek


def show_books(weekly: Weekly) -> None:
    page.bullets([*weekly.faults, *weekly.mode])
    if not weekly.books + weekly.faults:
        page.say('There is no book yet. "tarebook shadow" starts one.')
    for book in weekly.books:
        _show_book(book, weekly.week)


def show_spend(spend: Mapping[str, Any] | None) -> None:
    if spend is None:
        return page.say('No figures were handed to this run. "tarebook report" adds them.')
    page.bullets(spend["lines"])
    if not spend["usage"]:
        return None
    usage = pd.DataFrame(spend["usage"])
    usage = usage[["task", "model", "requests", "failed", "input_tokens", "output_tokens"]].assign(
        cost=usage.cost_usd.map("${:,.4f}".format)
    )
    return page.table(usage.rename(columns=lambda name: name.replace("_", " ")))


def show_proof(weekly: Weekly) -> None:
    page.heading("Supported by a study of past prices")
    page.bullets([*map(str, weekly.research.supported)] or ["Nothing yet."])
    page.heading("Not proven")
    page.bullets(map(str, weekly.unproven))


def show_notes(weekly: Weekly) -> None:
    if not weekly.notes:
        page.say(f"There are none. Write them in research/notes/{weekly.week}.md.")
    for name, text in weekly.notes.items():
        page.heading(name)
        # Notes are shown as typed, so headings and a list's items need paragraphs of their own.
        spaced = re.sub(r"(?m)^#.*", r"\n\g<0>\n", text)
        page.say(re.sub(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) ", r"\n\g<0>", spaced))


def show_commentary(commentary: Mapping[str, str] | None) -> None:
    if not commentary or not commentary["text"]:
        return page.say(f"There is none. {commentary['why'] if commentary else ''}")
    page.heading(f"Model-written, by {commentary['model']}")
    page.say(commentary["text"])
    return page.say("Its figures were checked against the computed ones. Its words were not.")


def _show_book(book: BookWeek, week: Week) -> None:
    status = book.status
    page.heading(book.title)
    source = [f"Data: {status.data.rstrip('.')}."] if status.data else []
    page.bullets([*summary(book), *source])
    if book.has_closes:
        closes = status.closes[: week.last]
        title = f"{book.title} against its backtest and equal weight"
        if len(closes) > 1:
            display(book_figure(closes, title))
        parts = [(name, usd(x), percent(x / book.before.nav)) for name, x in book.sleeves.items()]
        page.table(pd.DataFrame(parts, columns=["sleeve", "gain", "part of the week's return"]))
    if len(book.fills):
        numbers = {x: book.fills[x].map("{:,.2f}".format) for x in ("quantity", "price", "cost")}
        page.table(book.fills.assign(**numbers).head(MAX_LINES))
        if len(book.fills) > MAX_LINES:
            page.say(f"{len(book.fills) - MAX_LINES:,} more trades are in the book's fills table.")
    incidents = some([*book.replay.differences, *book.incidents])
    page.say("Incidents:" if incidents else "Incidents: none.")
    if incidents:
        page.bullets(incidents)
    page.say(f"Exit criteria, as of {status.runs.date.max()}:")
    page.table(status.criteria_table)
