"""`tarebook paper`, `promote`, `halt` and `rearm`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarebook.cli.app import JsonOption, OfflineOption, SpecArgument, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import find_workspace, require_workspace

if TYPE_CHECKING:
    from tarebook.book.order_states import Ticket
    from tarebook.paper.broker import Broker
    from tarebook.workspace.modes import Mode

# Someone is waiting at the keyboard, so one quick retry is all.
QUICK_RETRY_SECONDS = (1, 0)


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
    from tarebook.cli.shadow import publish_daily
    from tarebook.paper import day, preview
    from tarebook.paper.alpaca import Alpaca
    from tarebook.shadow.store import PAPER, book_path
    from tarebook.workspace.modes import Mode, current_mode, last_promoted

    if offline:
        raise TarebookError("`tarebook paper` reads the broker first, so it cannot run --offline.")
    broker = Alpaca(QUICK_RETRY_SECONDS) if check else Alpaca()
    workspace = find_workspace() if check else require_workspace()
    mode, outcome = current_mode(workspace) if workspace else Mode(), day.Outcome()
    if workspace and not check:
        if dry_run and (name := spec or mode.spec):
            outcome = preview.dry_run(workspace, broker, name)
        elif dry_run:
            raise TarebookError("No spec is promoted. Name one: `tarebook paper SPEC --dry-run`.")
        elif spec and Path(spec).stem != mode.spec:
            raise TarebookError(f"{spec} is not promoted. Run `tarebook promote`, or a --dry-run.")
        else:
            outcome = day.run_paper(workspace, broker, lambda text: print(text, file=sys.stderr))
    account, lines = _account(broker)
    orders = [ticket._asdict() for ticket in outcome.tickets]
    result = {"day": outcome.day, "orders": orders, "notes": outcome.notes, "account": account}
    _show(mode, result, [*outcome.notes, *map(_order, outcome.tickets), *lines], as_json)
    if workspace and outcome.day and report:
        try:
            page = publish_daily(workspace, book_path(workspace, last_promoted(workspace), PAPER))
        except TarebookError as error:
            raise TarebookError(f"The day is booked, but has no report. {error}") from None
        print(f"Report: {page}", file=sys.stderr)


@app.command()
def promote(
    spec: SpecArgument,
    override: Annotated[str | None, typer.Option(help="Why, if it has not earned it.")] = None,
    book: Annotated[Path | None, typer.Option(help="Its shadow book's file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Let a frozen spec trade the paper account."""
    from tarebook.paper import promotion

    _show(promotion.promote(require_workspace(), spec, override, book), {}, [], as_json)


@app.command()
def halt(
    reason: Annotated[str, typer.Option(help="Why. It is logged.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Cancel others' orders too.")] = False,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Stop paper trading and cancel open orders. Nothing is sold."""
    from tarebook.workspace import modes

    # First, and with no network: whatever fails below, a running day sees this and stops.
    mode = modes.halt(require_workspace(), reason.strip() or "Stopped by `tarebook halt`")
    print("Halted.", file=sys.stderr)
    from tarebook.paper.alpaca import Alpaca
    from tarebook.paper.broker import ID_PREFIX

    cancelled, problem = [], "It was run --offline." * offline
    try:
        if not offline:
            orders = (broker := Alpaca(QUICK_RETRY_SECONDS)).orders()
            for order in (x for x in orders if everything or x.client_id.startswith(ID_PREFIX)):
                broker.cancel(order)
                cancelled.append(order.client_id)
            lines = [f"Open orders: {len(orders)}. Asked the broker to cancel {len(cancelled)}."]
            lines += ["The rest are not tarebook's: --all cancels them."] * (
                len(orders) > len(cancelled)
            )
    except TarebookError as error:
        problem = str(error)
    if problem:
        lines = [f"Any open order may still fill until `tarebook halt` reaches Alpaca. {problem}"]
    _show(mode, {"cancelled": cancelled, "problem": problem or None}, lines, as_json)


@app.command()
def rearm(
    reason: Annotated[str, typer.Option(help="Why it is safe to go on. Required.")] = "",
    indexed: Annotated[bool, typer.Option("--indexed", help="Retire the spec as well.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Lift a halt."""
    from tarebook.workspace import modes

    _show(modes.rearm(require_workspace(), reason.strip(), indexed=indexed), {}, [], as_json)


def _show(mode: "Mode", result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    show(mode._asdict() | result, "\n".join([*mode.lines, *lines]), as_json=as_json)


def _account(broker: "Broker") -> tuple[dict[str, Any], list[str]]:
    account, open_orders = broker.account(), len(broker.orders())
    held = ", ".join(f"{shares:g} {name}" for name, shares in account.positions.items())
    lines = [
        f"Paper account {account.number}{' (blocked)' * account.blocked}: ${account.cash:,.2f} in "
        f"cash, {held or 'no positions'}; open orders: {open_orders}."
    ]
    return account._asdict() | {"open_orders": open_orders}, lines


def _order(ticket: "Ticket") -> str:
    side, shares = "sell" if ticket.quantity < 0 else "buy ", abs(ticket.quantity)
    limit = f"limit {ticket.limit:g}" if ticket.limit else "market"
    fill = (
        f" {abs(ticket.filled):,.4f} at {ticket.value / ticket.filled:,.4f}"
        if ticket.filled
        else ""
    )
    note = f" ({ticket.note})" * bool(ticket.note)
    return f"  {side} {shares:>12,.4f} {ticket.symbol:<6} {limit}: {ticket.state}{fill}{note}"
