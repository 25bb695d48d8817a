"""What the user wrote about a week."""

import re
from pathlib import Path

from tarebook.errors import TarebookError
from tarebook.report.week import WEEK_PATTERN, Week

MAX_NOTE_BYTES = 1_000_000


def read_notes(research: Path, week: Week) -> dict[str, str]:
    """Each .md or .txt file under research/ that is named for the week or a day in it."""
    notes = {}
    for path in sorted(research.rglob("*")):
        weeks = [f"{year}-W{number:0>2}" for year, number in re.findall(WEEK_PATTERN, path.stem)]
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
