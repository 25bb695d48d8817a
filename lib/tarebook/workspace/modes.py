"""Whether a workspace may trade its paper account. The mode is the last row of its log."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database, Migrations

from tarebook.errors import TarebookError
from tarebook.workspace import store
from tarebook.workspace.folders import Workspace

INDEXED, ACTIVE, HALTED = "INDEXED", "ACTIVE", "HALTED"
MODES_FILE = "modes.db"

migrations = Migrations("mode log")


@migrations()
def create_log(db: Database) -> None:
    columns = dict.fromkeys(("mode", "spec", "frozen", "override", "reason", "at"), str)
    db.table("mode_changes").create({"id": int, **columns}, pk="id")


class Mode(NamedTuple):
    """`spec` is the promoted spec and `frozen` the hash that pins it; a halt keeps both.

    `override` is the user's reason for promoting a spec that had not earned it.
    """

    mode: str = INDEXED
    spec: str = ""
    frozen: str = ""
    override: str = ""
    reason: str = ""
    at: str = ""

    @property
    def lines(self) -> list[str]:
        """What `status` and every report say. The reasons are the user's own text."""
        said = {
            INDEXED: "the paper account takes no new signals and keeps what it holds",
            ACTIVE: f"{self.spec} trades the paper account",
            HALTED: f"{self.reason.rstrip('.')}. No paper order is sent until `tarebook rearm`",
        }
        lines = [f"Mode {self.mode}: {said[self.mode]}."]
        if self.override:
            lines.append(f"{self.spec} was promoted by override: {self.override}")
        return lines


def log_path(workspace: Workspace) -> Path:
    return workspace.home / MODES_FILE


def mode_log(workspace: Workspace) -> list[Mode]:
    """Every change, oldest first. Reading makes no file."""
    if not _is_begun(workspace):
        return []
    with store.open_store(log_path(workspace), migrations, read_only=True) as db:
        return _log(db)


def current_mode(workspace: Workspace) -> Mode:
    return [Mode(), *mode_log(workspace)][-1]


def last_promoted(workspace: Workspace) -> str:
    """The spec whose book the paper account holds, even if it has since been retired."""
    return ["", *(mode.spec for mode in mode_log(workspace) if mode.spec)][-1]


def activate(workspace: Workspace, spec: str, frozen: str, override: str = "") -> Mode:
    """Record a promotion. `tarebook.paper.promotion` decides whether it was earned."""

    def change(now: Mode) -> Mode:
        if now.mode == HALTED:
            raise TarebookError(f"Cannot promote {spec} while halted. {now.lines[0]}")
        if now.spec not in ("", spec):
            raise TarebookError(
                f"{now.spec} already trades the paper account, and only one spec may. Blend them "
                "as sleeves of one spec, or run `tarebook halt` and `tarebook rearm --indexed`."
            )
        return Mode(ACTIVE, spec, frozen, override, "promoted")

    return _change(workspace, change)


def halt(workspace: Workspace, reason: str) -> Mode:
    return _change(workspace, lambda now: now._replace(mode=HALTED, reason=reason))


def rearm(workspace: Workspace, reason: str, *, indexed: bool = False) -> Mode:
    """Go back to the mode before the halt, or to INDEXED. It never promotes."""

    def change(now: Mode) -> Mode:
        if now.mode != HALTED:
            raise TarebookError(f"There is no halt to lift. {now.lines[0]}")
        if indexed or not now.spec:
            return Mode(reason=reason)
        return now._replace(mode=ACTIVE, reason=reason)

    return _change(workspace, change)


def start_again(workspace: Workspace) -> Path | None:
    """Begin a new log, in INDEXED. Gives the place where the old one is now kept."""
    kept = store.start_again(workspace, log_path(workspace))
    with store.open_store(log_path(workspace), migrations, workspace=workspace):
        return kept


def require_reason(reason: str, option: str = "--reason") -> str:
    if not reason.strip():
        raise TarebookError(f'Write down why, as {option} "...". It is logged and reported.')
    return reason.strip()


def _change(workspace: Workspace, change: Callable[[Mode], Mode]) -> Mode:
    # This refuses a log that was lost, which opening it would start afresh.
    _is_begun(workspace)
    with (
        store.open_store(log_path(workspace), migrations, workspace=workspace) as db,
        store.transaction(db),
    ):
        new = change([Mode(), *_log(db)][-1])
        require_reason(new.reason)
        new = new._replace(at=datetime.now(UTC).isoformat(timespec="seconds"))
        db.table("mode_changes").insert(new._asdict())
    return new


def _is_begun(workspace: Workspace) -> bool:
    """Whether there is a log. A paper book without one means it was lost, which is an error."""
    begun = store.is_begun(workspace, log_path(workspace))
    if not begun and any(workspace.home.glob("books/paper/*.sqlite")):
        raise store.StoreLost.at(log_path(workspace), "missing")
    return begun


def _log(db: Database) -> list[Mode]:
    rows = db.table("mode_changes").rows_where(order_by="id", select=", ".join(Mode._fields))
    return [Mode(**row) for row in rows]
