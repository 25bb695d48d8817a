"""`tarebook schedule`."""

import sys
from typing import Annotated, Literal

import typer

from tarebook.cli.app import JsonOption, app, show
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
    from tarebook.shadow.forward import enrolled
    from tarebook.shadow.schedule import KEYS_FILE, SCHEDULERS, folder_warnings, plan_jobs
    from tarebook.workspace.spec import read_spec

    workspace = require_workspace()
    jobs = plan_jobs(workspace, [read_spec(name) for name in enrolled(workspace)], analyze.split())
    scheduler = scheduler or ("launchd" if sys.platform == "darwin" else "systemd")
    write, install = SCHEDULERS[scheduler]
    files = {name: text for job in jobs for name, text in write(job, workspace).items()}
    lines = [f"# {install}\n# Keys go in {KEYS_FILE}, as NAME=value lines.\n"]
    lines += [f"# {name}\n{text}" for name, text in files.items()]
    warnings = folder_warnings(workspace)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    result = {"scheduler": scheduler, "files": files, "install": install, "warnings": warnings}
    show(result, "\n".join(lines).rstrip(), as_json=as_json)
