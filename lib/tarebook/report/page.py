"""What a notebook shows. Everything passed here stays text, in HTML and in Markdown."""

import re
from collections.abc import Iterable
from html import escape

import pandas as pd
from IPython.display import display

from tarebook.display import NO_MATH, Formats, as_cells
from tarebook.market.market import Market

ANSWER_KEY = "tarebook_answer"
# A table with longer cells than this is set flush left.
PROSE_CELL_CHARACTERS = 20


def answer(text: str) -> None:
    """The notebook's answer to its question. The index of reports repeats it."""
    html = f'<p class="answer"><b>{escape(text)}</b></p>'
    _show(text, html, f"**{as_markdown(text)}**", {ANSWER_KEY: text})


def say(text: str) -> None:
    """One paragraph, or several with blank lines between them."""
    paragraphs = [part.strip() for part in re.split(r"\n\s*\n", text) if part.strip()]
    html = "".join(f"<p>{escape(part)}</p>" for part in paragraphs)
    _show(text, html, "\n\n".join(map(as_markdown, paragraphs)))


def heading(text: str) -> None:
    _show(text, f"<h3>{escape(text)}</h3>", f"### {as_markdown(text)}")


def bullets(lines: Iterable[str]) -> None:
    lines = list(lines)
    html = "".join(f"<li>{escape(line)}</li>" for line in lines)
    markdown = "\n".join(f"- {as_markdown(line)}" for line in lines)
    _show("\n".join(f"- {line}" for line in lines), f"<ul>{html}</ul>", markdown)


def table(frame: pd.DataFrame | pd.Series, formats: Formats = None) -> None:
    """A whole table, such as `page.table(leads, {"lead": "{:+.1%} a year"})`.

    Measures that tarebook knows by name need no format. A default index is left out.
    """
    frame = as_cells(frame, formats)
    labelled = not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None
    if labelled:
        frame = frame.rename_axis([name or "" for name in frame.index.names])
        frame = frame.reset_index(allow_duplicates=True)
    cells = frame.astype(str).fillna("n/a").rename_axis(columns=None)
    rows = [[as_markdown(str(cell)) for cell in row] for row in [cells.columns, *cells.to_numpy()]]
    rows.insert(1, ["---"] * len(cells.columns))
    wordy = any(len(cell) > PROSE_CELL_CHARACTERS for cell in cells.iloc[:, 1:].to_numpy().flat)
    html = cells.to_html(index=False, border=0, classes="prose" if wordy else None)
    html = f'<div style="overflow-x:auto">{html}</div>'
    _show(cells.to_string(index=False), html, "\n".join(f"| {' | '.join(row)} |" for row in rows))


def about(market: Market) -> None:
    """Name the data, and list what the checks found in it."""
    bullets(market.notes)


def as_markdown(text: str) -> str:
    """On one line, with no character left that could start markup, a link or a formula."""
    line = escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*_\[\]|$#~@]|^[-+=]|:(?=//)|(?<=www)\.", r"\\\g<0>", line)


def _show(text: str, html: str, markdown: str, metadata: dict[str, str] | None = None) -> None:
    forms = {
        "text/plain": text,
        "text/html": f'<div class="{NO_MATH}">{html}</div>',
        "text/markdown": markdown,
    }
    display(forms, raw=True, metadata=metadata)
