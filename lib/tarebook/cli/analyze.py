"""`tarebook analyze`."""

from typing import Annotated

import typer

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, app, show
from tarebook.errors import TarebookError

DEFAULT_MAX_COST_USD = 1.0


@app.command()
def analyze(
    symbols: Annotated[list[str] | None, typer.Argument(help="By default, all in --data.")] = None,
    universe: Annotated[str | None, typer.Option(help="A name in research/universes.")] = None,
    spec: Annotated[str | None, typer.Option(help="Collect what this spec reads.")] = None,
    data: DataOption = None,
    on: Annotated[
        str | None, typer.Option(help="The close to analyse; by default the last.")
    ] = None,
    through: Annotated[str | None, typer.Option(help="The last date of a range.")] = None,
    every: Annotated[str, typer.Option(help="Over a range: day, week or month.")] = "day",
    model: Annotated[
        str | None, typer.Option(help='Also ask PROVIDER:MODEL, or "default" from llm.toml.')
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(help="What the model does: an analyst, fusion (the default), debate, probe."),
    ] = None,
    mask: Annotated[bool, typer.Option(help="Hide names and dates from the model.")] = True,
    tag: Annotated[str, typer.Option(help="Start new series, named ROLE.TAG.")] = "",
    max_cost: Annotated[
        float, typer.Option(min=0, help="The most that this run may spend, in dollars.")
    ] = DEFAULT_MAX_COST_USD,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only tell the cost.")] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Ask the analysts about symbols, and store their dated scores."""
    from tarebook.agents import jobs, summary
    from tarebook.agents.analysis import Analysis
    from tarebook.agents.calls import Caller
    from tarebook.agents.evidence.gather import Gatherer
    from tarebook.agents.jobs import decision_days
    from tarebook.agents.known import close_of
    from tarebook.workspace.folders import require_workspace

    workspace = require_workspace()
    if spec and (symbols or universe or model or role or tag or not mask):
        raise TarebookError("--spec fixes the symbols, model and prompts. Leave the others out.")
    if spec:
        market, series = jobs.spec_job(workspace, spec, data, offline)
    else:
        market = jobs.named_market(symbols or [], universe, data or "yahoo", offline)
        roles = role or (["fusion"] if model else [])
        series = jobs.chosen_series(workspace, model, roles, tag, mask)
    days = decision_days(market, on, through, every)
    gatherer = Gatherer(
        workspace, market.symbols, days[0], days[-1], close_of(market.calendar, days[-1])
    )
    if not offline:
        gatherer.refresh()
    analysis = Analysis(workspace, market, gatherer.archive(), days, series)
    if estimate or (analysis.has_models and not offline):
        cost = analysis.cost()
        if estimate:
            return show(cost._asdict(), str(cost), as_json=as_json)
        typer.echo(str(cost), err=True)
        if cost.likely_usd > max_cost:
            raise TarebookError(f"That is over --max-cost {max_cost:g}. No model was asked.")
    caller = Caller(analysis.settings.max_tokens, max_cost, offline=offline)
    analysis.run(caller)
    notes = [*sorted(gatherer.notes), *summary.notes(analysis)]
    if analysis.has_models:
        notes.append(f"This run spent ${caller.spent_usd:.4f} on models.")
    result = summary.as_data(analysis) | {"spent_usd": caller.spent_usd, "notes": notes}
    show(result, summary.as_text(analysis, notes), as_json=as_json)
    if any(tally.failures and not tally.answers for tally in analysis.tallies.values()):
        raise typer.Exit(1)
    return None
