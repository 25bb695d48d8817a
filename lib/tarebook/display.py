"""How results show in Jupyter and in print."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tarebook.figures.style import Picture

# MathJax would otherwise read the text between two dollar signs as a formula.
NO_MATH = "tex2jax_ignore mathjax_ignore"


def card(lead: str, picture: "Picture", table_html: str, notes: Iterable[str]) -> str:
    """How a result shows in Jupyter. `lead` and `notes` stay text."""
    from tarebook.figures.style import as_html

    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    body = f"<p>{escape(lead)}</p>{as_html(picture)}{table_html}<ul>{items}</ul>"
    return f'<div class="{NO_MATH}">{body}</div>'
