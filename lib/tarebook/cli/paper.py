"""`tarebook paper`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show
from tarebook.cli.modes import QUICK_RETRY_SECONDS, show_mode
from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace, find_workspace, require_workspace

if TYPE_CHECKING:
    from tarebook.paper.broker import Broker
    from tarebook.paper.day import Outcome
    from tarebook.paper.order_states import Ticket


@app.command()
def paper(
    spec: Annotated[str | None, typer.Argument(help="By default, the promoted one.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show orders; send none.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only read the account.")] = False,
    report: Annotated[bool, typer.Option(help="Publish the daily report.")] = True,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Trade the promoted spec on Alpaca's paper account."""
    from tarebook.paper import preview
    from tarebook.paper.alpaca import Alpaca
    from tarebook.workspace.modes import Mode, current_mode

    if offline:
        raise TarebookError("`tarebook paper` reads the broker first, so it cannot run --offline.")
    if check:
        _check(Alpaca(QUICK_RETRY_SECONDS), as_json)
        return
    # Outside a workspace, missing keys are still the first thing to say.
    workspace = find_workspace()
    mode = current_mode(workspace) if workspace else Mode()
    if dry_run:
        broker = Alpaca()
        if not (spec or mode.spec):
            raise TarebookError("No spec is promoted. Name one: `tarebook paper SPEC --dry-run`.")
        outcome = preview.dry_run(require_workspace(), broker, spec or mode.spec)
    elif spec and Path(spec).stem != mode.spec:
        raise TarebookError(f"{spec} is not promoted. Run `tarebook promote`, or a --dry-run.")
    else:
        outcome = _trade(workspace, report)
    orders = [ticket._asdict() for ticket in outcome.tickets]
    result = {"day": outcome.day, "orders": orders, "notes": outcome.notes}
    show_mode(mode, result, [*outcome.notes, *map(_order, outcome.tickets)], as_json)
    if outcome.day and report:
        _publish()


def _trade(workspace: Workspace | None, report: bool) -> "Outcome":
    from tarebook.paper.alpaca import Alpaca
    from tarebook.paper.day import run_paper
    from tarebook.paper.failures import reporting_failure
    from tarebook.shadow.failures import is_recorded

    try:
        with reporting_failure(workspace):
            broker = Alpaca()
        return run_paper(require_workspace(), broker)
    except TarebookError as error:
        # Otherwise yesterday's page would go on saying that nothing needs attention.
        if report and is_recorded(error):
            with suppress(TarebookError):
                _publish()
        raise


def _check(broker: "Broker", as_json: bool) -> None:
    account, open_orders = broker.account(), len(broker.orders())
    held = ", ".join(f"{shares:g} {name}" for name, shares in account.positions.items())
    name = f"{account.number} (blocked)" if account.blocked else account.number
    text = (
        f"Paper account {name}: ${account.cash:,.2f} in "
        f"cash, {held or 'no positions'}; open orders: {open_orders}."
    )
    show(account._asdict() | {"open_orders": open_orders}, text, as_json=as_json)


def _publish() -> None:
    from tarebook.report.daily import publish_daily
    from tarebook.shadow.store import PAPER, book_path
    from tarebook.workspace.modes import last_promoted

    workspace = require_workspace()
    try:
        page = publish_daily(workspace, book_path(workspace, last_promoted(workspace), PAPER))
    except TarebookError as error:
        raise TarebookError(f"The book is saved, but its report is not. {error}") from None
    print(f"Report: {page}", file=sys.stderr)


def _order(ticket: "Ticket") -> str:
    side, shares = "sell" if ticket.quantity < 0 else "buy ", abs(ticket.quantity)
    limit = f"limit {ticket.limit:g}" if ticket.limit else "market"
    line = f"  {side} {shares:>12,.4f} {ticket.symbol:<6} {limit}: {ticket.state}"
    if ticket.filled:
        line += f" {abs(ticket.filled):,.4f} at {ticket.value / ticket.filled:,.4f}"
    return f"{line} ({ticket.note})" if ticket.note else line
