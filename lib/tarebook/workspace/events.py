"""research/events.toml: what only the user can say about a symbol."""

from datetime import date

from pydantic import NonNegativeFloat

from tarebook.workspace.files import Day, Strict, read_toml
from tarebook.workspace.folders import find_workspace

EVENTS_FILE = "events.toml"


class Events(Strict):
    """The cash paid for each delisted share, and the day of each move that was no split."""

    delisted: dict[str, NonNegativeFloat] = {}  # noqa: RUF012
    real_moves: dict[str, Day] = {}  # noqa: RUF012


def read_events() -> Events:
    workspace = find_workspace()
    if workspace and (path := workspace.research / EVENTS_FILE).exists():
        return read_toml(path, Events)
    return Events()


def how_to_delist(symbol: str) -> str:
    return f'If it was delisted, add delisted."{symbol}" = CASH_A_SHARE to research/{EVENTS_FILE}.'


def how_to_confirm(symbol: str, day: date | str) -> str:
    return f'If the move is real, add real_moves."{symbol}" = {day} to research/{EVENTS_FILE}.'
