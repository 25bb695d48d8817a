"""`tarebook spend`."""

from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError


@app.command()
def spend(
    check: Annotated[
        bool,
        typer.Option("--check", help="Test each link's key and model id, with a metered call."),
    ] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show this month's LLM spend, its projection and the tier."""
    from tarebook import clock
    from tarebook.llm import spend as spending
    from tarebook.llm.chain import check_links
    from tarebook.workspace.folders import require_workspace

    if check and offline:
        raise TarebookError("--check sends a request to each link, so it cannot run --offline.")
    workspace = require_workspace()
    checks, lines = [], []
    for attempt in check_links(workspace) if check else ():
        typer.echo(f"Checked {attempt.link}", err=True)
        # A model that thinks past the limit has still shown that the key and the id are good.
        works = attempt.outcome in ("ok", "cut_off")
        checks.append(
            {"link": attempt.link, "works": works, "outcome": attempt.outcome, "why": attempt.why}
        )
        state = f"works, as {attempt.model}" if works else f"{attempt.outcome}: {attempt.why}"
        lines.append(f"{attempt.link}: {state}")
    month = spending.spend(workspace, clock.now())
    text = "\n\n".join(filter(None, ["\n".join(lines), spending.describe(month)]))
    show({**month, "checks": checks}, text, as_json=as_json)
    tried = [one["works"] for one in checks if one["outcome"] != "refused"]
    if check and not (tried and all(tried)):
        raise typer.Exit(1)
