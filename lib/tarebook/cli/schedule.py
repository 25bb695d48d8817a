"""`tarebook schedule` and `doctor`."""

import sys
from contextlib import suppress
from typing import Annotated, Literal

import typer

from tarebook.cli.app import JsonOption, app, show
from tarebook.cli.modes import BrokerOption
from tarebook.workspace.folders import require_workspace


@app.command()
def schedule(
    scheduler: Annotated[
        Literal["systemd", "cron", "launchd"] | None, typer.Argument(help="Default: this system's.")
    ] = None,
    analyze: Annotated[str, typer.Option(help='Also collect scores, as in "AAPL MSFT".')] = "",
    as_json: JsonOption = False,
) -> None:
    """Print a systemd timer, crontab or launchd job for the daily run."""
    from tarebook.shadow.forward import await_first_cycle, enrolled
    from tarebook.shadow.scheduler import KEYS_FILE, SCHEDULERS, folder_warnings, plan_jobs
    from tarebook.shadow.store import book_path
    from tarebook.workspace.spec import read_spec
    from tarebook.workspace.store import StoreLost

    workspace = require_workspace()
    specs = [read_spec(name) for name in enrolled(workspace)]
    jobs = plan_jobs(workspace, specs, analyze.split())
    scheduler = scheduler or ("launchd" if sys.platform == "darwin" else "systemd")
    write, install = SCHEDULERS[scheduler]
    files = {name: text for job in jobs for name, text in write(job, workspace).items()}
    lines = [f"# {install}\n# Keys go in {KEYS_FILE}, as NAME=value lines.\n"]
    lines += [f"# {name}\n{text}" for name, text in files.items()]
    # If these jobs never fire, `status --check` must say so. It reports a lost book itself.
    for file in specs:
        with suppress(StoreLost):
            await_first_cycle(workspace, file, book_path(workspace, file.name))
    warnings = folder_warnings(workspace)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    result = {"scheduler": scheduler, "files": files, "install": install, "warnings": warnings}
    show(result, "\n".join(lines).rstrip(), as_json=as_json)


@app.command()
def doctor(broker: BrokerOption = None, as_json: JsonOption = False) -> None:
    """Check, read-only, all that a daily run depends on. Exits 1 if something must be fixed."""
    from tarebook.paper.doctor import PROBLEM, Doctor

    found = list(Doctor(require_workspace(), broker).examine())
    problems = sum(each.state == PROBLEM for each in found)
    lines = [
        f"{each.state.upper() if each.state == PROBLEM else each.state:<8} {each.check:<9} "
        + f"{each.text}\n{each.fix}".strip().replace("\n", "\n" + " " * 19)
        for each in found
    ]
    lines.append(f"Problems to fix: {problems}." if problems else "Ready for a daily run.")
    result = {"ready": not problems, "checks": [each._asdict() for each in found]}
    show(result, "\n".join(lines), as_json=as_json)
    if problems:
        raise typer.Exit(1)
