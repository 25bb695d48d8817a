"""`tarebook shadow` and `tarebook schedule`."""

import sys
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace, find_workspace, require_workspace

if TYPE_CHECKING:
    from tarebook.harness.plan import Plan

BookOption = Annotated[Path | None, typer.Option(help="The book's file.")]
OptionalSpec = Annotated[str | None, typer.Argument(help="By default, each with shadow = true.")]
ReportOption = Annotated[
    bool | None,
    typer.Option(help="Publish the daily report. On, but for a rehearsal into --book."),
]


@app.command()
def shadow(
    spec: OptionalSpec = None,
    book: BookOption = None,
    data: DataOption = None,
    on: Annotated[str | None, typer.Option(help="Rehearse this past day.")] = None,
    through: Annotated[str | None, typer.Option(help="And each day up to this one.")] = None,
    report: ReportOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run today's cycle for frozen specs, or rehearse it on past days."""
    from tarebook.data.specs import load_plan
    from tarebook.shadow import display, forward, store
    from tarebook.shadow.rehearsal import rehearse
    from tarebook.shadow.runner import notify
    from tarebook.shadow.status import read_status

    if on is None and (data is not None or through is not None):
        raise TarebookError("--data and --through belong to a rehearsal. Add --on YYYY-MM-DD.")
    if book is None and find_workspace() is None:
        raise TarebookError("Outside a workspace, name the book's file with --book FILE.")
    names = [spec] if spec else enrolled(require_workspace())
    if book and len(names) > 1:
        raise TarebookError("Each spec has a book of its own. Name one spec to go with --book.")
    kind = store.FORWARD if on is None else store.REHEARSAL
    results: list[dict[str, Any]] = []
    texts, errors = [], []
    # One spec's failure must not cost the others their day, so reports wait until all have run.
    for name in names:
        plan = None
        try:
            plan = load_plan(name)
            path = book or store.book_path(require_workspace(), plan.file.name, kind)
            if on is None:
                outcome = forward.run_today(plan, path, offline=offline)
            else:
                ran = rehearse(plan, data, path, on, through, offline=offline, progress=_progress)
                outcome = forward.RAN if ran else forward.ALREADY_RUN
            if outcome == forward.NOT_DUE:
                due, text = _not_due(plan)
                results.append({"name": plan.file.name, "outcome": outcome, "next_due": due})
            else:
                status = read_status(path)
                results.append({"outcome": outcome, **status.as_dict()})
                again = "Already run, so nothing was traded.\n" * (outcome == forward.ALREADY_RUN)
                text = f"{again}{display.summary(status)}\nBook: {path}"
            texts.append(text)
        except Exception as error:
            errors.append(error)
            results.append({"name": Path(name).stem, "outcome": store.FAILED, "error": str(error)})
            if plan is None and on is None:
                notify(f"tarebook: {Path(name).stem} could not be loaded. {error}")
            elif on is None and hasattr(error, "recorded"):
                results[-1]["book"] = str(path)
    if report or (report is None and find_workspace() and not (book and on)):
        for result in results:
            if "book" in result and (report or result["outcome"] != forward.ALREADY_RUN):
                try:
                    result["report"] = publish_daily(require_workspace(), Path(result["book"]))
                    texts.append(f"Report: {result['report']}")
                except TarebookError as error:
                    errors.append(
                        TarebookError(f"The book is saved, but its report is not. {error}")
                    )
    if texts or as_json:
        show(
            results[0] if len(results) == 1 else {"books": results},
            "\n".join(texts),
            as_json=as_json,
        )
    for bug in errors:
        if not isinstance(bug, TarebookError | OSError):
            raise bug
    if errors:
        raise TarebookError("\n".join(map(str, errors)))


def publish_daily(workspace: Workspace, book: Path) -> Path:
    """Publish a book's daily report, in place of its last one."""
    from tarebook.report.publish import publish
    from tarebook.shadow.store import FORWARD, read_book

    with read_book(book) as db:
        name, kind = db.execute("SELECT name, kind FROM book").fetchone()
    title = f"daily-{name}" if kind == FORWARD else f"daily-{name}-{kind}"
    return publish(workspace, "daily", {"book": str(book.resolve())}, name=title)


def enrolled(workspace: Workspace) -> list[str]:
    """The specs with `shadow = true`. One that cannot be read counts if it has a book."""
    from tarebook.shadow.store import book_path
    from tarebook.workspace.spec import read_spec

    found = []
    for path in sorted((workspace.research / "specs").glob("*.toml")):
        try:
            found += [str(path)] * read_spec(path).spec.shadow
        except TarebookError as error:
            found += [str(path)] * book_path(workspace, path.stem).exists()
            print(f"Warning: {error}", file=sys.stderr)
    if not found:
        raise TarebookError(
            "No spec is enrolled. Add `shadow = true` to one in research/specs and freeze it, "
            "or name a spec."
        )
    return found


def _not_due(plan: "Plan") -> tuple[str, str]:
    from tarebook.calendar import get_calendar
    from tarebook.data import clock
    from tarebook.shadow.hours import exchange_zone, next_due

    code, name, now = plan.file.spec.calendar, plan.file.name, clock.now()
    calendar, zone = get_calendar(code), exchange_zone(code)
    due, last = next_due(calendar, now).tz_convert(zone), calendar.last_closed_day(now)
    return due.isoformat(), (
        f"{name}: nothing was traded. The next cycle is due on {due:%A %Y-%m-%d at %H:%M} {zone}.\n"
        f"To rehearse on past days: tarebook shadow {name} --on {last - 90} --through {last}"
    )


def _progress(days: list[str]) -> Any:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(
        days, "Rehearsing", console=console, transient=True, disable=not console.is_terminal
    )


class Scheduler(StrEnum):
    systemd = "systemd"
    cron = "cron"
    crontab = "crontab"
    launchd = "launchd"


@app.command()
def schedule(
    scheduler: Annotated[
        Scheduler | None, typer.Argument(help="By default, this system's.")
    ] = None,
    analyze: Annotated[
        str | None, typer.Option(help='Also collect scores daily, as in "AAPL MSFT".')
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a systemd timer, crontab or launchd job for the daily run."""
    import zlib

    from tarebook.calendar import NYSE
    from tarebook.data.scores import series_read
    from tarebook.shadow import schedule as jobs
    from tarebook.workspace.modes import current_mode
    from tarebook.workspace.spec import read_spec

    workspace = require_workspace()
    try:
        files = [read_spec(name) for name in enrolled(workspace)]
    except TarebookError:
        if analyze is None:
            raise
        files = []
    # Named after the folder, so that two workspaces' jobs do not replace each other.
    prefix = f"tarebook-{zlib.crc32(bytes(workspace.root)):08x}"
    collect = [(["--spec", x.name], x.spec.calendar) for x in files if series_read(x.spec)]
    collect += [(analyze.split(), NYSE)] if analyze else []
    cycles = ["shadow"] + ["paper"] * bool(current_mode(workspace).spec)
    planned = [
        jobs.job(f"{prefix}-{command}-{code}", [command], code, [timedelta(0), jobs.TICK])
        for command in cycles
        for code in sorted({file.spec.calendar for file in files})
    ] + [
        jobs.job(f"{prefix}-scores-{number}", ["analyze", *words], code, [-jobs.COLLECT_BEFORE])
        for number, (words, code) in enumerate(collect, 1)
    ]
    kind = (scheduler or ("launchd" if sys.platform == "darwin" else "systemd")).removesuffix("tab")
    write = {"systemd": jobs.systemd, "cron": jobs.cron, "launchd": jobs.launchd}[kind]
    texts = {k: v for x in planned for k, v in write(x, workspace.root, workspace.home).items()}
    start = {
        "systemd": "Save each file, then run: systemctl --user enable --now "
        + " ".join(f"{x.name}.timer" for x in planned),
        "cron": "Add these lines with `crontab -e`.",
        "launchd": "Save each file, then run `launchctl load` on it.",
    }[kind]
    notes = f"# {start}\n# Keys go in ~/{jobs.KEYS_FILE}, as NAME=value lines."
    text = "\n".join([notes, *(f"\n# {name}\n{content}" for name, content in texts.items())])
    show({"scheduler": kind, "files": texts, "install": start}, text.rstrip(), as_json=as_json)
