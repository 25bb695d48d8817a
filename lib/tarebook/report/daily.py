"""Publish a book's daily report."""

from pathlib import Path

from tarebook.report.publish import publish
from tarebook.shadow import store
from tarebook.workspace.folders import Workspace


def publish_daily(workspace: Workspace, book: Path) -> Path:
    """The page takes the place of the book's last one."""
    read = store.read_book(book, check=False)
    name, kind = read.name, read.kind
    title = f"daily-{name}" if kind == store.FORWARD else f"daily-{name}-{kind}"
    return publish(workspace, "daily", {"book": str(book.resolve())}, name=title).path
