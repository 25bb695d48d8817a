"""`tarebook backtest`, `study`, `reproduce`, `trials` and `freeze`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, SpecArgument, app, show
from tarebook.text import counted


@app.command()
def backtest(
    spec: SpecArgument,
    data: DataOption = None,
    start: Annotated[str | None, typer.Option(help="The first day that may fill.")] = None,
    end: Annotated[str | None, typer.Option(help="The last day of the run.")] = None,
    index: Annotated[str | None, typer.Option(help="An index's prices, to show beside.")] = None,
    open_holdout: Annotated[
        bool, typer.Option("--open-holdout", help="Look at the holdout; this is recorded.")
    ] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a spec once, beside equal weight."""
    from tarebook.data.load import load
    from tarebook.data.specs import load_market, load_plan
    from tarebook.harness.results import presentation

    plan = load_plan(spec)
    dates = {name: day for name, day in (("start", start), ("end", end)) if day}
    market = load_market(plan, data, offline=offline)
    run = plan.backtest(market, open_holdout=open_holdout, **dates)
    result = {
        "spec": plan.file.name,
        "data": repr(run.market),
        "snapshot": run.market.snapshot,
        "start": run.nav.index[1].date(),
        "end": run.nav.index[-1].date(),
        "final_nav": run.nav.iloc[-1],
        "benchmark_final_nav": run.benchmark.iloc[-1],
        **run.summary.to_dict(),
        "break_even_bps": run.break_even_bps,
        "fills": len(run.fills),
        "refused": run.refusals.groupby("reason").value.sum().to_dict(),
        "unfilled": run.unfilled.groupby("reason").value.sum().to_dict(),
        "notes": run.notes,
    }
    text = f"{presentation.text(run)}\n- {presentation.break_even(run)}"
    if index:
        beside = run.against_index(load(index, calendar=plan.file.spec.calendar))
        result["index"] = beside["index"].to_dict()
        gap = beside.equal_weight.growth - beside["index"].growth
        text += (
            f"\n\n{beside!r}\n\nEqual weight grew {gap * 100:+.2f} points a year against the "
            "index. That gap is no rule's doing: it is the size of this universe's survivorship, "
            "together with its weighting and any dividends that the index leaves out."
        )
    show(result, text, as_json=as_json)


@app.command()
def study(
    spec: SpecArgument = "momentum",
    data: DataOption = None,
    factors: Annotated[
        list[Path] | None, typer.Option(help="A file of Fama-French returns; may be repeated.")
    ] = None,
    cash_rate: Annotated[Path | None, typer.Option(help="A file of rates for cash.")] = None,
    open_holdout: Annotated[
        bool, typer.Option("--open-holdout", help="Also run the held-out days. Goes on record.")
    ] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes on this machine.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A dask scheduler's address.")] = None,
    note: Annotated[str, typer.Option(help="A line on where the data came from.")] = "",
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Study a spec out of sample, and publish the report."""
    from tarebook.report.publish import publish
    from tarebook.workspace.folders import require_workspace
    from tarebook.workspace.ledger.trial_ledger import Ledger

    given = {
        "spec": spec,
        "data": data,
        "factors": [str(path) for path in factors or ()],
        "cash_rate": cash_rate and str(cash_rate),
        "open_holdout": open_holdout,
        "note": note,
        "workers": scheduler or workers,
        "offline": offline,
    }
    workspace, name = require_workspace(), f"study-{Path(spec).name.removesuffix('.toml')}"
    parameters = {key: value for key, value in given.items() if value}
    before = Ledger.of(workspace).count()
    try:
        # The study runs in its notebook, where relative paths must mean what they do here.
        report, facts, text = publish(workspace, "study", parameters, name=name, folder=Path.cwd())
    except KeyboardInterrupt:
        new = counted(Ledger.of(workspace).count() - before, "new trial")
        typer.echo(f"The study stopped after {new}, which count. Run it again to resume.", err=True)
        raise
    show(facts | {"report": report}, f"{text}\n\nReport: {report}", as_json=as_json)


@app.command()
def reproduce(
    spec: SpecArgument,
    data: DataOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a recorded study again. Exit 0 if it is the same, 1 if it differs, 2 if it cannot run."""
    from tarebook.data import studies

    done = studies.reproduce(spec, data, offline=offline)
    show(asdict(done), repr(done), as_json=as_json)
    raise typer.Exit(done.exit_code)


@app.command()
def trials(
    last: Annotated[int, typer.Option(min=1, help="How many to print. --json has all.")] = 50,
    as_json: JsonOption = False,
) -> None:
    """List the backtests, sweep variants, tables and prompts that verdicts count."""
    import pandas as pd

    from tarebook.display import as_cells
    from tarebook.workspace.folders import require_workspace
    from tarebook.workspace.ledger.trial_ledger import Ledger

    ledger = Ledger.of(require_workspace())
    listed, count = ledger.listing(None if as_json else last), ledger.count()
    rows = [
        {
            "id": trial["id"],
            "run on": trial["recorded_at"][:10],
            "rule": trial["rule"],
            "code": trial["code"][:8],
            "parameters": ", ".join(f"{name}={x}" for name, x in trial["params"].items()),
            "data": f"{trial['fingerprint'][:8]}, {counted(len(trial['symbols']), 'symbol')}",
            "from": trial["first_day"],
            "to": trial["last_day"] + (" (holdout open)" if trial["opened"] else ""),
            "active_return": trial["active_return"],
        }
        for trial in listed[-last:]
    ]
    shortened = f"; these are the last {last:,}" if count > last else ""
    blocks = [as_cells(pd.DataFrame(rows)).to_string(index=False)] if rows else []
    blocks.append(f"{counted(count, 'trial')} in this workspace{shortened}.")
    if untested := ledger.untested_series():
        heading = f"Prompts and models with no backtest, which count too: {len(untested):,}."
        blocks.append(f"{heading}\n{pd.DataFrame(untested[-last:]).to_string(index=False)}")
    show(listed + untested, "\n\n".join(blocks), as_json=as_json)


@app.command()
def freeze(
    spec: SpecArgument,
    data: DataOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Pin a spec, its code, its behaviour and its verdict so far."""
    from tarebook.data.specs import load_market, load_plan
    from tarebook.harness.freezing import freeze as freezing
    from tarebook.workspace.frozen import frozen_path

    plan = load_plan(spec)
    path = frozen_path(plan.file)
    frozen = freezing.freeze(plan, load_market(plan, data, offline=offline), own=data is None)
    lines = [f"{frozen.name} is frozen as of {frozen.frozen_on}. Verdict: {frozen.verdict}."]
    if frozen.study:
        lines += [f"Studied on {frozen.study['data']}.", *frozen.study["stamps"]]
    else:
        lines.append("For a verdict, study it as it stands, on its own data, and freeze it again.")
    if frozen.behaviour and not frozen.behaviour.by_rules:
        lines.append(
            "Its rules could not trade made-up prices, so an upgrade that changes what they "
            "decide will not be noticed. After one, run `tarebook replay --decide`."
        )
    lines.append(f"Commit {path}. A change to the spec or its rules now stops its forward books.")
    result = frozen.model_dump(mode="json") | {"digest": frozen.digest, "path": path}
    show(result, "\n".join(lines), as_json=as_json)
