"""`tarebook trials`."""

from typing import Annotated

import typer

from tarebook.cli.app import JsonOption, app, show


@app.command()
def trials(
    last: Annotated[int, typer.Option(min=1, help="How many to print. --json has all.")] = 50,
    as_json: JsonOption = False,
) -> None:
    """List the backtests, sweep variants and prompts that verdicts count."""
    import pandas as pd

    from tarebook.text import counted
    from tarebook.workspace.folders import require_workspace
    from tarebook.workspace.trial_ledger import Ledger

    ledger = Ledger.of(require_workspace())
    listed, count = ledger.listing(None if as_json else last), ledger.count()
    rows = [
        {
            "id": trial["id"],
            "run on": trial["recorded_at"][:10],
            "rule": trial["rule"],
            "code": trial["code"][:8],
            "parameters": ", ".join(f"{name}={x}" for name, x in trial["params"].items()),
            "data": f"{trial['fingerprint'][:8]}, {len(trial['symbols']):,} symbols",
            "from": trial["first_day"],
            "to": trial["last_day"] + (" (holdout open)" if trial["opened"] else ""),
            "lead a year": f"{trial['active_return']:+.2%}",
        }
        for trial in listed[-last:]
    ]
    shortened = f"; these are the last {last:,}" if count > last else ""
    text = f"{counted(count, 'trial')} in this workspace{shortened}."
    untested = ledger.untested_series()
    if untested:
        series = pd.DataFrame(untested[-last:]).to_string(index=False)
        text += f"\n\nPrompts and models with no backtest, which count too: {len(untested):,}."
        text += f"\n{series}"
    table = f"{pd.DataFrame(rows).to_string(index=False)}\n\n" if rows else ""
    show(listed + untested, table + text, as_json=as_json)
