"""Tell the outside world: a webhook of what needs attention, and a heartbeat of each good cycle."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from tarebook import clock
from tarebook.calendar import as_day, get_calendar
from tarebook.shadow.day import SUSPECT
from tarebook.shadow.status import CHECK_JOB, FAILURE, OVERDUE, Concern, read_status
from tarebook.shadow.store import PAPER, book_path
from tarebook.workspace.files import content_hash, replacing
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import frozen_path, read_frozen
from tarebook.workspace.modes import current_mode
from tarebook.workspace.spec import SpecFile
from tarebook.workspace.starter import STARTER
from tarebook.workspace.store import StoreError

WEBHOOK, HEARTBEAT = "TAREBOOK_WEBHOOK_URL", "TAREBOOK_HEARTBEAT_URL"
TIMEOUT_SECONDS = 10
SUFFIX = ".alerts.json"
_SHIPPED = STARTER / "research/frozen/shadow.json"


def notify(text: str) -> bool:
    """Post to the webhook, if one is set. Gives whether it was told."""
    return _call(WEBHOOK, "POST", {"text": text})


def heartbeat() -> bool:
    """Call the heartbeat address, if one is set. A monitor there notices when the calls stop."""
    return _call(HEARTBEAT, "GET")


def post_attention(book: Path, concerns: Sequence[Concern] | None = None) -> None:
    """Post what needs attention in a book and has not been posted. Failures post themselves."""
    concerns = read_status(book).concerns if concerns is None else concerns
    # A suspect's text quotes the day's price, so key it by symbol, or it would be posted daily.
    keys = (f"{x.code} {x.symbol if x.code == SUSPECT else x.text}" for x in concerns)
    current = {key: x for key, x in zip(keys, concerns, strict=True) if x.code != FAILURE}
    posted = _recall(book).get("posted", [])
    new = [f"- {concern}" for key, concern in current.items() if key not in posted]
    told = not new or notify("\n".join([f"tarebook: {book.stem} needs attention.", *new]))
    if told and list(current) != posted:
        _remember(book, posted=list(current))


def await_book(book: Path, closes: datetime) -> None:
    """Note when the first cycle of a book that is not begun must have run, unless that is known."""
    if "first_close" not in _recall(book):
        _remember(book, first_close=closes.isoformat())


def books_awaited(workspace: Workspace) -> list[Path]:
    noted = sorted(book_path(workspace, "any").parent.glob(f"*{SUFFIX}"))
    books = [book_path(workspace, path.name.removesuffix(SUFFIX)) for path in noted]
    # A lost mode log is reported by whoever shows the mode.
    with suppress(StoreError):
        if promoted := current_mode(workspace).spec:
            books.append(book_path(workspace, promoted, PAPER))
    return books


def never_begun(book: Path) -> list[Concern]:
    """A concern if the first cycle is overdue. With no book yet, nothing else would report it."""
    closes = _recall(book).get("first_close")
    if book.exists() or closes is None or clock.now() < datetime.fromisoformat(closes):
        return []
    text = f"{book.stem} has missed every day since {closes[:10]}, so its book is not begun."
    return [Concern(OVERDUE, text, CHECK_JOB)]


def never_tried(file: SpecFile) -> list[Concern]:
    """For a spec that the user froze and enrolled, and whose job has never fired at all.

    The shipped spec comes that way unasked, so it is awaited only once it is scheduled or tried.
    """
    frozen, calendar = read_frozen(file), get_calendar(file.spec.calendar)
    if frozen is None or calendar.last_closed_day(clock.now()) <= as_day(frozen.frozen_on):
        return []
    if content_hash(frozen_path(file)) == content_hash(_SHIPPED):
        return []
    text = f"{file.name} is enrolled and was frozen on {frozen.frozen_on}, but has never run."
    return [
        Concern(OVERDUE, text, "Install what `tarebook schedule` prints, or set shadow = false.")
    ]


def _recall(book: Path) -> dict[str, Any]:
    """What alerts keep beside a book. If the file is lost, some are only posted again."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads(book.with_suffix(SUFFIX).read_bytes())
    return {}


def _remember(book: Path, **facts: Any) -> None:
    with replacing(book.with_suffix(SUFFIX)) as scratch:
        scratch.write_text(json.dumps(_recall(book) | facts | {"format": 1}))


def _call(variable: str, method: str, body: dict | None = None) -> bool:
    """The address is a secret, so no message shows it."""
    if not (address := os.environ.get(variable)):
        return False
    import requests

    try:
        requests.request(method, address, json=body, timeout=TIMEOUT_SECONDS).raise_for_status()
    except requests.RequestException as cause:
        what = "webhook" if variable == WEBHOOK else "heartbeat address"
        print(f"The {what} was not notified: {type(cause).__name__}.", file=sys.stderr)
        return False
    return True
