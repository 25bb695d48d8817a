"""`tb.page`: what a notebook shows. All text stays text, in Jupyter, HTML and Markdown."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, Literal, get_args
from urllib.parse import quote

import pandas as pd
from IPython.display import display

from tarebook.display import NO_MATH, Formats, as_cells, colour_of
from tarebook.errors import TarebookError
from tarebook.market.market import Market
from tarebook.text import jsonable

__all__ = ["about", "answer", "bullets", "heading", "link", "say", "table", "warn"]

ANSWER_KEY = "tarebook_answer"
Kind = Literal["", "book", "week", "study", "example"]
# A table with longer cells than this is set flush left.
PROSE_CELL_CHARACTERS = 20


def answer(
    text: str,
    *,
    label: str = "",
    title: str = "",
    kind: Kind = "",
    facts: Mapping[str, Any] | None = None,
    printed: str = "",
) -> None:
    """The notebook's answer to its question: `page.answer("No.", label="no evidence")`.

    The index of reports repeats it among the pages of its `kind`, with a coloured `label`, under
    `title` or else the notebook's question. A command that ran the notebook prints `printed`, or
    with --json, `facts`.
    """
    if kind not in get_args(Kind):
        raise TarebookError(f"A page's kind is one of {get_args(Kind)[1:]}, not {kind!r}.")
    entry = {"answer": text, "label": label, "title": title, "kind": kind}
    entry |= {"facts": jsonable(dict(facts or {})), "printed": printed}
    html = f'<p class="answer" style="border-color:{colour_of(label)}"><b>{escape(text)}</b></p>'
    _show(text, html, f"**{as_markdown(text)}**", {ANSWER_KEY: entry})


def say(text: str) -> None:
    """A paragraph, or several with blank lines between them: `page.say(f"It grew {x:.1%}.")`."""
    paragraphs = [part.strip() for part in re.split(r"\n\s*\n", text) if part.strip()]
    html = "".join(f"<p>{escape(part)}</p>" for part in paragraphs)
    _show(text, html, "\n\n".join(map(as_markdown, paragraphs)))


def heading(text: str, level: int = 3) -> None:
    """A heading that depends on the data: `page.heading(book.title)`."""
    _show(text, f"<h{level}>{escape(text)}</h{level}>", f"{'#' * level} {as_markdown(text)}")


def warn(lines: Iterable[str]) -> None:
    """Lines that a reader must not miss, each set off in colour: `page.warn(study.stamps)`."""
    style = "padding:.7rem 1rem; border-left:4px solid #d55e00; background:#d55e001f"
    for line in lines:
        _show(f"! {line}", f'<p style="{style}">{escape(line)}</p>', f"> {as_markdown(line)}")


def link(text: str, report: str) -> None:
    """A link to another page of reports/: `page.link("Today", "daily-trend")`."""
    address = f"{quote(report, safe='')}.html"
    html = f'<p><a href="{address}">{escape(text)}</a></p>'
    _show(f"{text}: {address}", html, f"[{as_markdown(text)}]({address})")


def bullets(lines: Iterable[str]) -> None:
    """A list: `page.bullets(run.notes)`."""
    lines = list(lines)
    html = "".join(f"<li>{escape(line)}</li>" for line in lines)
    markdown = "\n".join(f"- {as_markdown(line)}" for line in lines)
    _show("\n".join(f"- {line}" for line in lines), f"<ul>{html}</ul>", markdown)


def table(frame: pd.DataFrame | pd.Series, formats: Formats = None) -> None:
    """A whole table, such as `page.table(leads, {"lead": "{:+.1%} a year"})`.

    Measures that tarebook knows by name need no format. A default index is left out.
    """
    labelled = not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None
    frame = as_cells(frame, formats)
    if labelled:
        frame = frame.rename_axis([name or "" for name in frame.index.names])
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(str).rename_axis(columns=None)
    rows = [[as_markdown(str(cell)) for cell in row] for row in [cells.columns, *cells.to_numpy()]]
    rows.insert(1, ["---"] * len(cells.columns))
    wordy = any(len(cell) > PROSE_CELL_CHARACTERS for cell in cells.iloc[:, 1:].to_numpy().flat)
    html = cells.to_html(index=False, border=0, classes="prose" if wordy else None)
    html = f'<div style="overflow-x:auto">{html}</div>'
    _show(cells.to_string(index=False), html, "\n".join(f"| {' | '.join(row)} |" for row in rows))


def about(market: Market) -> None:
    """Name the data, and list what the checks found in it: `page.about(market)`."""
    bullets(market.notes)


def __dir__() -> list[str]:
    return __all__


def as_markdown(text: str) -> str:
    """On one line, with no character left that could start markup, a link or a formula."""
    line = escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*_\[\]|$#~@]|^[-+=]|:(?=//)|(?<=www)\.", r"\\\g<0>", line)


def _show(text: str, html: str, markdown: str, metadata: dict | None = None) -> None:
    forms = {
        "text/plain": text,
        "text/html": f'<div class="{NO_MATH}">{html}</div>',
        "text/markdown": markdown,
    }
    display(forms, raw=True, metadata=metadata)
