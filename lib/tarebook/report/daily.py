"""The facts of a book's daily report, and publishing it."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from tarebook.errors import TarebookError
from tarebook.report.publish import publish
from tarebook.shadow import store
from tarebook.shadow.replay import replay
from tarebook.shadow.status import Status, read_status
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import HALTED, mode_log

if TYPE_CHECKING:
    from tarebook.paper.reconcile import Check

MAX_DIFFERENCES = 3


class PaperAccount(NamedTuple):
    """`navs` has the paper book, its shadow and its backtest. `check` is against the broker."""

    navs: pd.DataFrame
    slippage: pd.DataFrame
    check: "Check"


class Day(NamedTuple):
    """`mode` and `paper` are empty unless the book's spec has been promoted to a paper account."""

    status: Status
    replays: bool
    mode: list[str]
    paper: PaperAccount | None


def gather(workspace: Workspace | None, book: str | Path) -> Day:
    """A book by its name or file: `daily.gather(require_workspace(), "trend").status.attention`.

    A replay that differs, a halt and a mismatch with the broker all need attention too.
    """
    status = read_status(store.find_book(book, workspace))
    replayed = replay(status.path, status.last_day, status.last_day)
    urgent = [f"Replay differs. {line}" for line in replayed.differences[:MAX_DIFFERENCES]]
    mode, paper = [], None
    if workspace and status.kind != store.REHEARSAL:
        try:
            paper, changes = _paper_account(workspace, status), mode_log(workspace)
        except TarebookError as error:
            urgent, changes = [*urgent, str(error)], []
        urgent += paper.check.mismatches if paper else []
        if any(change.spec == status.name for change in changes):
            mode = changes[-1].lines
            urgent += [mode.pop(0)] if changes[-1].mode == HALTED else []
    status.attention[:0] = urgent
    return Day(status, replayed.exit_code == 0, mode, paper)


def publish_daily(workspace: Workspace, book: Path) -> Path:
    """The page takes the place of the book's last one."""
    name = page_name(store.read_book(book, check=False))
    return publish(workspace, "daily", {"book": str(book.resolve())}, name=name).path


def page_name(book: store.BookFile | Status) -> str:
    return f"daily-{book.name}" + ("" if book.kind == store.FORWARD else f"-{book.kind}")


def _paper_account(workspace: Workspace, status: Status) -> PaperAccount | None:
    paper, shadow = (
        status.path if status.kind == kind else store.book_path(workspace, str(status.name), kind)
        for kind in (store.PAPER, store.FORWARD)
    )
    if not paper.exists():
        return None
    from tarebook.paper.compare import compare, slippage
    from tarebook.paper.journal import read_journal

    with read_journal(paper) as journal:
        check = journal.last_check()
    return PaperAccount(compare(paper, shadow), slippage(paper), check) if check else None
