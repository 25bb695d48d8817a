"""Whether a spec has earned the paper account."""

from collections.abc import Iterator
from pathlib import Path

from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freeze import require_frozen
from tarebook.shadow import store
from tarebook.shadow.criteria import MET
from tarebook.shadow.status import read_status
from tarebook.workspace import modes
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import Frozen


def promote(
    workspace: Workspace, spec: str, override: str | None = None, book: Path | None = None
) -> modes.Mode:
    """Make a frozen spec ACTIVE. An `override` is recorded only if it was needed."""
    plan = load_plan(spec)
    frozen, name = require_frozen(plan), plan.file.name
    if plan.file.path.resolve() != (workspace.research / "specs" / f"{name}.toml").resolve():
        raise TarebookError(f"Move {plan.file.path} into research/specs, where each run finds it.")
    lacking = list(_lacking(frozen, book or store.book_path(workspace, name)))
    if lacking and override is None:
        listed = "".join(f"\n  - {line}" for line in lacking)
        raise TarebookError(
            f"{name} has not earned the paper account:{listed}\nTo promote it all the same, add "
            '--override "your reason". Every report will then show that reason.'
        )
    reason = modes.require_reason(override or "", "--override") if lacking else ""
    return modes.activate(workspace, name, frozen.digest, reason)


def _lacking(frozen: Frozen, book: Path) -> Iterator[str]:
    if frozen.verdict != "beats":
        yield f'Its frozen verdict is "{frozen.verdict}", not "beats".'
    elif (frozen.study or {}).get("simulated"):
        yield "Its verdict was reached on simulated data."
    if not book.exists():
        yield "It has no forward shadow book."
        return
    status = read_status(book)
    if status.kind != store.FORWARD or store.read_book(book).seed.get("code") != frozen.digest:
        yield f"{book} is not a forward shadow book of the spec as it is frozen now."
        return
    for name, state, _, target, _ in status.criteria:
        if state != MET:
            yield f"Exit criterion {name.replace('_', ' ')} ({target}): {state}."
