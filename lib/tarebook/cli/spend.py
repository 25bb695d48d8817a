"""`tarebook spend`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError

CHECK_PROMPT = """Judge the subject. Make one claim, which cites the evidence by its id.
"buy" needs a score above 0, and "sell" one below 0.

DATA:
{"subject": "the company", "evidence": [{"id": "T1", "fact": "Return over a year: +12.0%."}]}"""
COLUMNS = ["task", "model", "requests", "failed", "input_tokens", "output_tokens", "cost_usd"]


@app.command()
def spend(
    check: Annotated[
        bool,
        typer.Option("--check", help="Ask each link for an analyst's reply. It is metered."),
    ] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show this month's LLM spend, its projection and the tier."""
    import pandas as pd

    from tarebook.display import as_cells
    from tarebook.llm.usage import dollars, spending
    from tarebook.workspace.folders import require_workspace

    if check and offline:
        raise TarebookError("--check sends a request to each link, so it cannot run --offline.")
    workspace, checks = require_workspace(), []
    if check:
        from tarebook.agents.evidence.gather import read_settings
        from tarebook.agents.roles import Judgement
        from tarebook.llm.client import Client
        from tarebook.llm.messages import Request

        request = Request(CHECK_PROMPT, "check", read_settings(workspace).max_tokens, Judgement)
        for one in Client(workspace).check(request):
            works = one.outcome == "ok"
            checks += [{"link": one.link, "works": works, "outcome": one.outcome, "why": one.why}]
            state = f"works, as {one.model}" if works else f"{one.outcome}: {one.why}"
            typer.echo(f"{one.link}: {state}", err=as_json)
    month, usage, _ = spending(workspace)
    lines = [str(month)]
    if reserved := sum(row["reserved_usd"] for row in usage):
        lines.append(f"{dollars(reserved)} of that is held for requests whose bill is not known.")
    if usage:
        formats = dict.fromkeys(COLUMNS, "{:,}") | {"cost_usd": "{:.4f}"}
        lines += ["", as_cells(pd.DataFrame(usage)[COLUMNS], formats).to_string(index=False)]
    result = asdict(month) | {"left_usd": month.left_usd, "tier": month.tier}
    show(result | {"usage": usage, "checks": checks}, "\n".join(lines), as_json=as_json)
    tried = [one["works"] for one in checks if one["outcome"] != "refused"]
    if check and not (tried and all(tried)):
        raise typer.Exit(1)
