"""Make a run's failure known: in its book, and to the webhook."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tarebook.errors import TarebookError
from tarebook.shadow import store
from tarebook.shadow.checks import BookError
from tarebook.shadow.runner import Runner, WrongBook
from tarebook.workspace.store import StoreError

RECORDED = "This failure is recorded in the book."
WEBHOOK = "TAREBOOK_WEBHOOK_URL"
WEBHOOK_TIMEOUT_SECONDS = 10


@contextmanager
def recording_failure(runner: Runner, day: str) -> Iterator[None]:
    """Record whatever goes wrong, tell the webhook, and raise it again."""
    try:
        yield
    except Exception as error:
        foreseen = isinstance(error, TarebookError | OSError) and not isinstance(error, BookError)
        message = str(error) if foreseen else f"{type(error).__name__}: {error}"
        if not (isinstance(error, WrongBook) or "database is locked" in message):
            with suppress(StoreError, WrongBook):
                runner.record_failure(day, store.FAILED if foreseen else store.CRASHED, message)
                error.add_note(RECORDED)
        if runner.kind != store.REHEARSAL:
            notify(f"tarebook: {runner.plan.file.name} failed on {day}. {message}")
        raise


def is_recorded(error: Exception) -> bool:
    return RECORDED in getattr(error, "__notes__", ())


def notify(text: str) -> None:
    """Post to the webhook, if one is set. Its address is a secret, so no message shows it."""
    if address := os.environ.get(WEBHOOK):
        import requests

        try:
            reply = requests.post(address, json={"text": text}, timeout=WEBHOOK_TIMEOUT_SECONDS)
            reply.raise_for_status()
        except requests.RequestException as cause:
            print(f"The webhook was not notified: {type(cause).__name__}.", file=sys.stderr)
