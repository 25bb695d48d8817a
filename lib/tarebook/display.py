"""How results show in Jupyter and in print: the one table formatter, cards and pages."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partialmethod
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from tarebook.figures import Picture

# MathJax would otherwise read the text between two dollar signs as a formula.
NO_MATH = "tex2jax_ignore mathjax_ignore"

# A format for every number in a table, or one for each row or column that it names.
Formats = str | Mapping[Any, str] | None
# Words after the number, such as its period, go in the heading.
FORMATS = {
    "total_return": "{:+z,.1%}",
    "growth": "{:+z.2%} a year",
    "volatility": "{:.2%} a year",
    "sharpe": "{:z.2f} ratio",
    "sortino": "{:z.2f} ratio",
    "calmar": "{:z.2f} ratio",
    "max_drawdown": "{:z.1%}",
    "alpha": "{:+z.2%} a year",
    "beta": "{:z.2f}",
    "active_return": "{:+z.2%} a year",
    "information_ratio": "{:+z.2f}",
    "p_value": "{:.4f}",
    "turnover": "{:.0%} a year",
    "exposure": "{:z.0%}",
    "cost": "{:.3%} a year",
    "final_nav": "${:,.0f}",
    "benchmark_total_return": "{:+z,.1%}",
    "benchmark_growth": "{:+z.2%} a year",
    "weight": "{:z.1%}",
}
ACRONYMS = {"nav": "NAV", "ic": "IC"}

NEEDS_ATTENTION = "needs attention"
# Dark enough for white text. Any other label is grey.
LABEL_COLOURS = {
    "beats": "#00754f",
    "on track": "#00754f",
    "unchecked": "#8a6100",
    "worse": "#b34700",
    NEEDS_ATTENTION: "#b34700",
}


class _ShowsFormatted:
    """Only selecting and sorting keep the formats: after arithmetic they could mislead."""

    formats: Formats = None

    def _keeping_formats(self, method: str, *args: Any, **options: Any) -> Any:
        result = getattr(super(), method)(*args, **options)
        is_table = isinstance(result, pd.DataFrame | pd.Series)
        return formatted(result, self.formats) if is_table else result

    __getitem__ = partialmethod(_keeping_formats, "__getitem__")
    head = partialmethod(_keeping_formats, "head")
    tail = partialmethod(_keeping_formats, "tail")
    sort_values = partialmethod(_keeping_formats, "sort_values")
    transpose = partialmethod(_keeping_formats, "transpose")

    def _cells(self) -> pd.DataFrame:
        """With the index's name in the corner, where pandas would give it a row of its own."""
        cells = as_cells(self)
        if cells.index.name and not cells.columns.name:
            return cells.rename_axis(index=None, columns=cells.index.name)
        return cells

    def __repr__(self) -> str:
        return self._cells().to_string(max_rows=pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str:
        table = self._cells().to_html(border=0, max_rows=pd.get_option("display.max_rows"))
        return f'<div class="{NO_MATH}" style="overflow-x:auto">{table}</div>'


class FormattedFrame(_ShowsFormatted, pd.DataFrame):
    """A DataFrame of numbers that shows rounded, with units."""

    _metadata = ["formats"]  # noqa: RUF012


class FormattedSeries(_ShowsFormatted, pd.Series):
    """A Series of numbers that shows rounded, with units."""

    _metadata = ["_name", "formats"]  # noqa: RUF012


def formatted(table: pd.DataFrame | pd.Series, formats: Formats = None) -> Any:
    """The same numbers, which now show by `formats`, or else by the names in FORMATS."""
    shown = (FormattedFrame if table.ndim == 2 else FormattedSeries)(table)
    shown.attrs, shown.formats = table.attrs, formats
    return shown


def as_cells(table: Any, formats: Formats = None) -> pd.DataFrame:
    """A table's text, as it is shown."""
    formats = formats or (table.formats if isinstance(table, _ShowsFormatted) else None)
    if table.ndim == 1:
        table = table.to_frame("" if table.name is None else table.name)
    named = {} if isinstance(formats, str) else {**FORMATS, **(formats or {})}
    rest = formats if isinstance(formats, str) else ""
    # Measures run along one axis. On the other, "growth" is only the name of a fund or a rule.
    by_row = sum(row in named for row in table.index) > sum(name in named for name in table.columns)
    of_rows, of_columns = (named, {}) if by_row else ({}, named)
    forms = [of_rows.get(row, rest) for row in table.index]
    columns = [
        [_cell(x, of_columns.get(name, form)) for x, form in zip(values, forms, strict=True)]
        for name, values in table.items()
    ]
    cells = pd.DataFrame(dict(enumerate(columns)), table.index, dtype=str)
    cells.columns = table.columns.map(lambda name: _heading(name, of_columns.get(name, "")))
    rows = {row: _heading(row, of_rows[row]) for row in table.index if row in of_rows}
    return cells.rename(index={row: text[:1].upper() + text[1:] for row, text in rows.items()})


def _cell(value: Any, form: str) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value) is True:
        return "n/a"
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, Real):
        return str(value)
    form = form.partition(" ")[0] or ("{}" if isinstance(value, Integral) else "{:z,.2f}")
    return form.format(value).replace("$-", "-$").replace("$+", "+$")


def _heading(name: Any, form: str) -> str:
    words = name.split("_") if isinstance(name, str) and name.isidentifier() else [str(name)]
    return " ".join([*(ACRONYMS.get(word, word) for word in words), *form.split()[1:]])


def colour_of(label: str) -> str:
    return LABEL_COLOURS.get(label, "#5f6368") if label else "#0062a0"


def render(template: str, **values: Any) -> str:
    """A self-contained page, from a file in templates/."""
    from jinja2 import Environment, PackageLoader

    templates = Environment(loader=PackageLoader("tarebook"), autoescape=True)
    return templates.get_template(template).render(values, colour_of=colour_of)


def card(lead: str, picture: "Picture", table_html: str, notes: Iterable[str]) -> str:
    """How a result shows in Jupyter. `lead` and `notes` stay text."""
    from tarebook.figures import as_html

    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    body = f"<p>{escape(lead)}</p>{as_html(picture)}{table_html}<ul>{items}</ul>"
    return f'<div class="{NO_MATH}">{body}</div>'
