"""`tarebook promote`, `halt` and `rearm`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarebook.cli.app import JsonOption, OfflineOption, SpecArgument, app, show
from tarebook.errors import TarebookError
from tarebook.workspace.folders import require_workspace

if TYPE_CHECKING:
    from tarebook.workspace.modes import Mode


@app.command()
def promote(
    spec: SpecArgument,
    override: Annotated[str | None, typer.Option(help="Why, if it has not earned it.")] = None,
    book: Annotated[Path | None, typer.Option(help="Its shadow book's file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Let a frozen spec trade the paper account."""
    from tarebook.paper import promotion

    show_mode(promotion.promote(require_workspace(), spec, override, book), {}, [], as_json)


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
    try:
        if offline:
            raise TarebookError("It was run --offline.")
        cancelled, others = _cancel(everything)
        said = f"Open orders that the broker was asked to cancel: {len(cancelled)}."
        if others:
            said += f" Left open, as not tarebook's: {others}. --all cancels those too."
    except TarebookError as error:
        cancelled = None
        said = f"Any open order may still fill until `tarebook halt` reaches Alpaca. {error}"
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


def _cancel(everything: bool) -> tuple[list[str], int]:
    """The ids of the orders that the broker was asked to cancel, and how many others are open."""
    from tarebook.paper.alpaca import Alpaca
    from tarebook.paper.broker import ID_PREFIX

    broker = Alpaca(QUICK_RETRY_SECONDS)
    orders = broker.orders()
    chosen = [order for order in orders if everything or order.client_id.startswith(ID_PREFIX)]
    for order in chosen:
        broker.cancel(order)
    return [order.client_id for order in chosen], len(orders) - len(chosen)


def show_mode(mode: "Mode", result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    show(mode._asdict() | result, "\n".join([*mode.lines, *lines]), as_json=as_json)


# Someone is waiting at the keyboard, so one quick retry is all.
QUICK_RETRY_SECONDS = (1, 0)
