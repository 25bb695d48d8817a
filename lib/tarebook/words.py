"""Phrases that messages and results share."""

from collections.abc import Collection, Iterable
from itertools import islice

MAX_LISTED = 5


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Collection, most: int = MAX_LISTED) -> str:
    """The first few, and how many more there are."""
    shown, more = ", ".join(map(str, islice(items, most))), len(items) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def with_notes(*blocks: str, notes: Iterable[str]) -> str:
    """How a result prints: blocks of text, then its notes as a list."""
    return "\n\n".join([*blocks, "\n".join(f"- {note}" for note in notes)]).rstrip()


def labelled(title: str, simulated: bool) -> str:
    return f"SIMULATED data: {title}" if simulated else title


def needs_extra(what: str, extra: str) -> str:
    """Never by the bare name, which is not ours on PyPI."""
    return f"{what} needs an extra: pip install '.[{extra}]' in a clone, or 'WHEEL[{extra}]'."
