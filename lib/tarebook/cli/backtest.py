"""`tarebook backtest`."""

from typing import Annotated

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, SpecArgument, app, show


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
    from tarebook.harness import display

    plan = load_plan(spec)
    dates = {name: day for name, day in (("start", start), ("end", end)) if day}
    run = plan.backtest(
        load_market(plan, data, offline=offline), open_holdout=open_holdout, **dates
    )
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
    text = f"{display.text(run)}\n- {display.break_even(run)}"
    if index:
        beside = run.against_index(load(index, calendar=plan.file.spec.calendar))
        result["index"] = beside["index"].to_dict()
        text += f"\n\n{beside!r}\n\n{display.survivorship(beside)}"
    show(result, text, as_json=as_json)
