"""`tarebook shadow`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tarebook.cli.app import BookOption, DataOption, JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import find_workspace, require_workspace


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
    from tarebook.harness.freeze import require_frozen
    from tarebook.shadow import display, forward, store
    from tarebook.shadow.failures import is_recorded, notify
    from tarebook.shadow.rehearsal import rehearse
    from tarebook.shadow.status import read_status

    if on is None and (data is not None or through is not None):
        raise TarebookError("--data and --through belong to a rehearsal. Add --on YYYY-MM-DD.")
    if restart and spec is None:
        raise TarebookError("--restart is for one book. Name its spec.")
    if book is None and find_workspace() is None:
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
        plan, result = None, {"name": Path(name).stem, "outcome": store.FAILED}
        results.append(result)
        try:
            plan = load_plan(name)
            path = book or store.book_path(require_workspace(), plan.file.name, kind)
            if restart:
                if on is None:
                    require_frozen(plan)
                print(f"The old book is kept as {store.retire(path, kind)}.", file=sys.stderr)
            if on is None:
                outcome = forward.run_today(plan, path, offline=offline)
            else:
                ran = rehearse(plan, data, path, on, through, offline=offline)
                outcome = forward.RAN if ran else forward.ALREADY_RUN
            if outcome == forward.NOT_DUE:
                due, text = forward.when_due(plan)
                result.update(outcome=outcome, next_due=due.isoformat())
            else:
                status = read_status(path)
                to_report.append(path)
                result.update(status.as_dict(), outcome=outcome)
                text = f"{path}: {outcome}.\n{display.summary(status)}"
            texts.append(text)
        except Exception as error:
            errors.append(error)
            result["error"] = str(error)
            if plan is None and on is None:
                notify(f"tarebook: {result['name']} could not be loaded. {error}")
            elif is_recorded(error):
                to_report.append(path)
    if report or (report is None and find_workspace() and not (book and on)):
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
