"""`tarebook paper`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tarebook.cli.app import JsonOption, OfflineOption, app, show
from tarebook.cli.modes import BrokerOption, show_mode
from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace, find_workspace, require_workspace

if TYPE_CHECKING:
    from tarebook.paper.broker import Broker
    from tarebook.paper.day import Outcome


@app.command()
def paper(
    spec: Annotated[str | None, typer.Argument(help="By default, the promoted one.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show orders; send none.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only read the account.")] = False,
    report: Annotated[bool, typer.Option(help="Publish the daily report.")] = True,
    broker: BrokerOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Trade the promoted spec on a paper account."""
    from tarebook.paper.day import preview
    from tarebook.paper.settings import QUICK_RETRY_SECONDS, open_broker
    from tarebook.workspace.modes import Mode, current_mode

    if offline:
        raise TarebookError("`tarebook paper` reads the broker first, so it cannot run --offline.")
    # Outside a workspace, missing keys are still the first thing to say.
    workspace = find_workspace()
    if check:
        with open_broker(workspace, broker, QUICK_RETRY_SECONDS) as opened:
            _check(opened, as_json)
        return
    mode = current_mode(workspace) if workspace else Mode()
    if dry_run:
        with open_broker(workspace, broker, QUICK_RETRY_SECONDS) as opened:
            if not (name := spec or mode.spec):
                raise TarebookError(
                    "No spec is promoted. Name one: `tarebook paper SPEC --dry-run`."
                )
            outcome = preview(require_workspace(), opened, name)
    elif spec and Path(spec).name.removesuffix(".toml") != mode.spec:
        raise TarebookError(f"{spec} is not promoted. Run `tarebook promote`, or a --dry-run.")
    else:
        outcome = _trade(workspace, broker, report)
    orders = [order._asdict() | {"note": order.why} for order in outcome.orders]
    result = {"day": outcome.day, "orders": orders, "notes": outcome.notes}
    show_mode(mode, result, [*outcome.notes, *(f"  {x}" for x in outcome.orders)], as_json)
    if outcome.day and report:
        _publish(require_workspace())


def _trade(workspace: Workspace | None, name: str | None, report: bool) -> "Outcome":
    from tarebook.paper.day import reporting_failure, run_paper
    from tarebook.paper.settings import open_broker

    before = workspace and _last_written(workspace)
    try:
        with reporting_failure(workspace):
            opening = open_broker(workspace, name)
        with opening as broker:
            return run_paper(require_workspace(), broker)
    except TarebookError:
        # Otherwise yesterday's page would go on saying that nothing needs attention.
        if report and workspace and _last_written(workspace) != before:
            with suppress(TarebookError):
                _publish(workspace)
        raise


def _check(broker: "Broker", as_json: bool) -> None:
    account, open_orders = broker.account(), len(broker.orders())
    held = ", ".join(f"{shares:g} {name}" for name, shares in account.positions.items())
    name = f"{account.number} (blocked)" if account.blocked else account.number
    text = f"Paper account {name}: ${account.cash:,.2f} in cash, {held or 'no positions'}; "
    text += f"open orders: {open_orders}."
    show(account._asdict() | {"open_orders": open_orders}, text, as_json=as_json)


def _book(workspace: Workspace) -> Path:
    from tarebook.shadow.store import PAPER, book_path
    from tarebook.workspace.modes import last_promoted

    return book_path(workspace, last_promoted(workspace), PAPER)


def _last_written(workspace: Workspace) -> int | None:
    return book.stat().st_mtime_ns if (book := _book(workspace)).exists() else None


def _publish(workspace: Workspace) -> None:
    from tarebook.report.daily import publish_daily

    try:
        page = publish_daily(workspace, _book(workspace))
    except TarebookError as error:
        raise TarebookError(f"The book is saved, but its report is not. {error}") from None
    print(f"Report: {page}", file=sys.stderr)
