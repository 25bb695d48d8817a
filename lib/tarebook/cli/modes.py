"""`tarebook promote`, `halt` and `rearm`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarebook.cli.app import JsonOption, OfflineOption, SpecArgument, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace, require_workspace

if TYPE_CHECKING:
    from tarebook.workspace.modes import Mode

BrokerOption = Annotated[
    str | None,
    typer.Option(help="alpaca or ibkr. By default research/paper.toml's, the book's, or alpaca."),
]


@app.command()
def promote(
    spec: SpecArgument,
    override: Annotated[str | None, typer.Option(help="Why, if it has not earned it.")] = None,
    book: Annotated[Path | None, typer.Option(help="Its shadow book's file or name.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Let a frozen spec trade the paper account."""
    from tarebook.paper import promotion

    show_mode(promotion.promote(require_workspace(), spec, override, book), {}, [], as_json)


@app.command()
def halt(
    reason: Annotated[str, typer.Option(help="Why. It is logged.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Cancel others' orders too.")] = False,
    broker: BrokerOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Stop paper trading and cancel open orders. Nothing is sold."""
    from tarebook.workspace import modes

    workspace, cancelled = require_workspace(), None
    try:
        # First, and with no network: whatever fails below, a running day sees this and stops.
        mode = modes.halt(workspace, reason.strip() or "Stopped by `tarebook halt`")
        print("Halted.", file=sys.stderr)
    finally:
        # Even if the mode log is lost, open orders are cancelled.
        try:
            if offline:
                raise TarebookError("It was run --offline.")
            cancelled, said = _cancel(workspace, broker, everything)
        except TarebookError as error:
            said = (
                f"Any open order may still fill until `tarebook halt` reaches the broker. {error}"
            )
    show_mode(mode, {"cancelled": cancelled, "notes": [said]}, [said], as_json)


@app.command()
def rearm(
    reason: Annotated[str, typer.Option(help="Why it is safe to go on. Required.")] = "",
    indexed: Annotated[bool, typer.Option("--indexed", help="Retire the spec as well.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Lift a halt."""
    from tarebook.workspace import modes

    show_mode(modes.rearm(require_workspace(), reason.strip(), indexed=indexed), {}, [], as_json)


def _cancel(workspace: Workspace, name: str | None, everything: bool) -> tuple[list[str], str]:
    """The ids of the orders that the broker was asked to cancel, and words that say so."""
    from tarebook.paper.broker import ID_PREFIX
    from tarebook.paper.settings import QUICK_RETRY_SECONDS, open_broker

    with open_broker(workspace, name, QUICK_RETRY_SECONDS) as broker:
        orders = broker.orders()
        ours = [order for order in orders if order.client_id.startswith(ID_PREFIX)]
        others = [order for order in orders if order not in ours]
        for order in (chosen := ours + others * everything):
            broker.cancel(order)
    said = f"Open orders that the broker was asked to cancel: {len(chosen)}."
    if others and not everything:
        said += f" Left open, as not tarebook's: {len(others)}. --all cancels those too."
    return [order.client_id for order in chosen], said


def show_mode(mode: "Mode", result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    show(mode._asdict() | result, "\n".join([*mode.lines, *lines]), as_json=as_json)
