"""`tarebook shadow`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarebook.cli.app import BookOption, DataOption, JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace, find_workspace, require_workspace

if TYPE_CHECKING:
    from tarebook.harness.plan import Plan


@app.command()
def shadow(
    spec: Annotated[str | None, typer.Argument(help="By default, all with shadow = true.")] = None,
    book: BookOption = None,
    data: DataOption = None,
    on: Annotated[str | None, typer.Option(help="Rehearse this past day.")] = None,
    through: Annotated[str | None, typer.Option(help="And each day up to this one.")] = None,
    report: Annotated[
        bool | None, typer.Option(help="Publish the daily report. Off for --on with --book.")
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Put the book aside, and start a new one.")
    ] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run today's cycle for frozen specs, or rehearse it on past days."""
    from tarebook.data.specs import load_plan
    from tarebook.shadow import alerts, forward, store
    from tarebook.shadow.rehearsal import rehearse
    from tarebook.workspace.modes import last_promoted

    workspace = find_workspace()
    if on is None and (data is not None or through is not None):
        raise TarebookError("--data and --through belong to a rehearsal. Add --on YYYY-MM-DD.")
    if restart and spec is None:
        raise TarebookError("--restart is for one book. Name its spec.")
    if book is None and workspace is None:
        raise TarebookError("Outside a workspace, name the book's file with --book FILE.")
    names = [spec] if spec else forward.enrolled(require_workspace())
    if not names:
        raise TarebookError("No spec is enrolled. Name one, or add `shadow = true` to one.")
    if book and len(names) > 1:
        raise TarebookError("Each spec has a book of its own. Name one spec to go with --book.")
    kind = store.FORWARD if on is None else store.REHEARSAL
    results: list[dict[str, Any]] = []
    texts, errors, to_report = [], [], []
    # One spec's failure must not cost the others their day, and nor must a slow report.
    for name in names:
        # A spec's name may have a dot in it, as mom.v2 does.
        stem = Path(name).stem if Path(name).is_file() else Path(name).name.removesuffix(".toml")
        plan, result = None, {"name": stem, "outcome": store.FAILED}
        path = _path_of(book, workspace, stem, kind)
        results.append(result)
        written = _last_written(path)
        try:
            plan = load_plan(name)
            if restart:
                _restart(workspace, plan, path, kind)
            if on is None:
                result["outcome"] = forward.run_today(plan, path, offline=offline)
            else:
                ran = rehearse(plan, data, path, on, through, offline=offline)
                result["outcome"] = forward.RAN if ran else forward.ALREADY_RUN
            texts.append(_describe(result, plan, path))
        except Exception as error:
            errors.append(error)
            result.update(outcome=store.FAILED, error=str(error))
            if plan is None and on is None:
                alerts.notify(f"tarebook: {result['name']} could not be loaded. {error}")
        # A failure or a missed day is published too, or the page would say that all is well.
        if path.exists() and ("attention" in result or _last_written(path) != written):
            to_report.append(path)
    if on is None and not errors and any(x["outcome"] != forward.NOT_DUE for x in results):
        alerts.heartbeat()
    if on is None and workspace:
        # The paper job shares the heartbeat, so its death would otherwise go unnoticed.
        with suppress(TarebookError):
            if promoted := last_promoted(workspace):
                paper = store.book_path(workspace, promoted, store.PAPER)
                alerts.post_attention(paper, None if paper.exists() else alerts.never_begun(paper))
    if report or (report is None and workspace and not (book and on)):
        from tarebook.report.daily import publish_daily

        for path in to_report:
            try:
                texts.append(f"Report: {publish_daily(require_workspace(), path)}")
            except TarebookError as error:
                errors.append(TarebookError(f"The report on {path} was not published. {error}"))
    if texts or as_json:
        whole = results[0] if len(results) == 1 else {"books": results}
        show(whole, "\n".join(texts), as_json=as_json)
    for bug in errors:
        if not isinstance(bug, TarebookError | OSError):
            raise bug
    if errors:
        raise TarebookError("\n".join(map(str, errors)))


def _path_of(book: Path | None, workspace: Workspace | None, name: str, kind: str) -> Path:
    """The book that `--book` names, as for any command, or else where a new one begins."""
    from tarebook.shadow import store

    if book is None or (workspace and str(book) == f"{name}-{kind}" and not book.exists()):
        return store.book_path(require_workspace(), name, kind)
    try:
        return store.find_book(book, workspace)
    except TarebookError:
        if book.name.endswith(store.KIND_ENDINGS):
            raise
        return book


def _describe(result: dict, plan: "Plan", path: Path) -> str:
    """Add how the book stands to `result`, post what needs attention, and give it in words."""
    from tarebook.shadow import alerts, forward, store
    from tarebook.shadow.status import OVERDUE, read_status

    if result["outcome"] == forward.NOT_DUE:
        due, text = forward.when_due(plan)
        concerns = read_status(path).concerns if path.exists() else alerts.never_begun(path)
        result["next_due"] = due.isoformat()
        alerts.post_attention(path, concerns)
        if any(concern.code == OVERDUE for concern in concerns):
            result["attention"] = list(map(str, concerns))
        return "\n".join([*(f"! {line}" for line in result.get("attention", ())), text])
    status = read_status(path)
    result.update(status.as_dict())
    if status.kind == store.FORWARD:
        alerts.post_attention(path, status.concerns)
    return f"{path}: {result['outcome']}.\n{status.summary}"


def _restart(workspace: Workspace | None, plan: "Plan", path: Path, kind: str) -> None:
    from tarebook.harness.freezing.freeze import require_frozen
    from tarebook.shadow import alerts, forward, store
    from tarebook.workspace.store import StoreLost, start_again

    keeper = require_workspace(plan.file.path.parent) if kind == store.FORWARD else None
    if keeper:
        require_frozen(plan)
    # Giving up a book that is lost or damaged is what a restart is for.
    with suppress(StoreLost):
        if not (forward.has_begun(keeper, path) if keeper else path.exists()):
            raise TarebookError(f"There is no book at {path} to restart.")
        if store.read_book(path, check=False).kind not in (kind, None):
            raise TarebookError(f"{path} is not a {kind} book. It was left untouched.")
    path.with_suffix(alerts.SUFFIX).unlink(missing_ok=True)
    if keeper and (mark := store.outside_mark(keeper, path)):
        mark.unlink(missing_ok=True)
    if kept := start_again(workspace, path):
        print(f"The old book is kept as {kept}.", file=sys.stderr)


def _last_written(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None
