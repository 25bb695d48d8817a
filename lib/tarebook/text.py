"""Turning values into text: phrases that messages share, and values that JSON can hold."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from math import isfinite
from typing import Any

MAX_LISTED = 5


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Collection, most: int = MAX_LISTED) -> str:
    """The first few, and how many more there are."""
    shown, more = ", ".join(map(str, islice(items, most))), len(items) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def nearest(name: object, known: Iterable[str]) -> str:
    """A suggestion to follow an unknown name, or nothing if none is close."""
    by_capitals = {each.upper(): each for each in known}
    close = get_close_matches(str(name).upper(), by_capitals, 1, 0.5)
    return f" (did you mean {by_capitals[close[0]]!r}?)" if close else ""


def with_notes(*blocks: str, notes: Iterable[str]) -> str:
    """How a result prints: blocks of text, then its notes as a list."""
    return "\n\n".join([*blocks, "\n".join(f"- {note}" for note in notes)]).rstrip()


def labelled(title: str, simulated: bool) -> str:
    return f"SIMULATED data: {title}" if simulated else title


def needs_extra(what: str, extra: str) -> str:
    """How to install an extra. It never suggests PyPI, where the name tarebook is not ours."""
    return f"{what} needs an extra: pip install '.[{extra}]' in a clone, or 'WHEEL[{extra}]'."


def jsonable(value: Any) -> Any:
    """JSON has no NaN, infinity or numpy numbers. Dates, paths and the like become text."""
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
