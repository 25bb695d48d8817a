"""Whether a spec has earned the paper account."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tarebook import clock
from tarebook.calendar import get_calendar
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.harness.plan import Plan
from tarebook.harness.study import earned
from tarebook.shadow import alerts, live, store
from tarebook.shadow.criteria import MET
from tarebook.shadow.status import read_status
from tarebook.verdict.verdict import BEATS, WORSE
from tarebook.workspace import modes
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import Frozen
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.store import is_begun


def promote(
    workspace: Workspace, spec: str, override: str | None = None, book: Path | None = None
) -> modes.Mode:
    """Make a frozen spec ACTIVE. An `override` is recorded only if it was needed."""
    plan = load_plan(spec)
    frozen, name = require_frozen(plan), plan.file.name
    if plan.file.path.resolve() != (workspace.research / "specs" / f"{name}.toml").resolve():
        raise TarebookError(f"Move {plan.file.path} into research/specs, where each run finds it.")
    book = store.find_book(book, workspace) if book else store.book_path(workspace, name)
    lacking = list(_lacking(workspace, plan, frozen, book))
    if lacking and override is None:
        listed = "".join(f"\n  - {line}" for line in lacking)
        raise TarebookError(
            f"{name} has not earned the paper account:{listed}\nTo promote it all the same, add "
            '--override "your reason". Every report will then show that reason.'
        )
    reason = modes.require_reason(override or "", "--override") if lacking else ""
    mode = modes.activate(workspace, name, frozen.digest, reason)
    due = live.next_due(get_calendar(plan.file.spec.calendar), clock.now())
    alerts.await_book(store.book_path(workspace, name, store.PAPER), due + live.BEFORE_CLOSE)
    return mode


def _lacking(workspace: Workspace, plan: Plan, frozen: Frozen, book: Path) -> Iterator[str]:
    status = read_status(book) if is_begun(workspace, book) else None
    code = status and status.kind == store.FORWARD and store.read_book(book).seed.get("code")
    since = status.forward.label if status and status.forward and code == frozen.digest else None
    if since == WORSE:
        yield f'Its verdict on the days since freezing is "{WORSE}".'
    if since != BEATS:
        yield from _lacking_in_study(frozen, earned(Ledger.of(workspace), plan))
    if status is None:
        yield "It has no forward shadow book."
    elif code != frozen.digest:
        yield f"{book} is not a forward shadow book of the spec as it is frozen now."
    else:
        for name, state, _, target, _ in status.criteria:
            if state != MET:
                yield f"Exit criterion {name.replace('_', ' ')} ({target}): {state}."


def _lacking_in_study(frozen: Frozen, newest: dict[str, Any] | None) -> Iterator[str]:
    study = frozen.study or {}
    if frozen.verdict != BEATS:
        yield f'Its frozen verdict is "{frozen.verdict}", not "{BEATS}".'
    elif study.get("simulated"):
        yield "Its verdict was reached on simulated data."
    elif newest and newest["verdict"] != BEATS:
        yield f'A study since it was frozen gave "{newest["verdict"]}".'
    elif not study.get("holdout"):
        yield (
            "It has not won on days that were kept from it. Study it with --open-holdout and "
            f'freeze it again, or wait until its verdict since freezing is "{BEATS}".'
        )
