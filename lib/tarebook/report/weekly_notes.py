"""A week, and what the user wrote about it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from tarebook.errors import TarebookError

MAX_NOTE_BYTES = 1_000_000
YEARS = range(1800, 2260)
_WEEK = r"(\d{4})[-_ ]?[Ww](\d\d?)(?!\d)"


@dataclass(frozen=True)
class Week:
    """An ISO week, Monday to Sunday."""

    monday: date

    @classmethod
    def of(cls, day: date) -> "Week":
        return cls(day - timedelta(days=day.weekday()))

    @classmethod
    def parse(cls, text: str) -> "Week":
        with suppress(ValueError):
            if named := re.fullmatch(_WEEK, text.strip()):
                day = date.fromisocalendar(int(named[1]), int(named[2]), 1)
            else:
                day = date.fromisoformat(text.strip())
            if day.year in YEARS:
                return cls.of(day)
        raise TarebookError(
            f"{text!r} is no week. Give an ISO week such as 2021-W23, or a day in it such as "
            "2021-06-11."
        )

    @property
    def first(self) -> str:
        return str(self.monday)

    @property
    def last(self) -> str:
        return str(self.monday + timedelta(days=6))

    def __contains__(self, time: str) -> bool:
        return self.first <= time[:10] <= self.last

    def __str__(self) -> str:
        return f"{self.monday:%G-W%V}"


def read_notes(research: Path, week: Week) -> dict[str, str]:
    """Each .md or .txt file under research/ that is named for the week or a day in it."""
    notes = {}
    for path in sorted(research.rglob("*")):
        weeks = [f"{year}-W{number:0>2}" for year, number in re.findall(_WEEK, path.stem)]
        days = re.findall(r"\d{4}-\d\d-\d\d", path.stem)
        named = str(week) in weeks or any(day in week for day in days)
        name = path.relative_to(research.parent).as_posix()
        # Jupyter and editors keep their copies in hidden files and folders.
        if named and path.suffix.lower() in (".md", ".txt") and "/." not in name:
            notes[name] = _read(path)
    return notes


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_NOTE_BYTES:
        raise TarebookError(f"{path} is over a note's limit of {MAX_NOTE_BYTES:,} bytes.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TarebookError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
