"""research/events.toml: what only the user can say about a symbol."""

import re
from datetime import date
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tarebook.errors import TarebookError
from tarebook.workspace.files import Day, Strict, read_toml
from tarebook.workspace.folders import Workspace, find_workspace

EVENTS_FILE = "events.toml"
_WITH_COMMA = rb"""(?m)^[^#\n]*=\s*["']?([\d.]+,[\d.,]+)"""
Days = Annotated[list[Day], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]


class Events(Strict):
    """Each table is by symbol, under the name that the spec gives it.

    `delisted` is the cash paid for each share, and `renamed` the ticker that it trades under now.
    `real_moves` is the day on which a price or a payout that looked wrong was confirmed.
    `accepted` and `rejected` are the days on which Yahoo's split or distribution is right, or
    wrong, although the prices say otherwise.
    """

    delisted: dict[str, Annotated[float, Field(ge=0, strict=True)]] = {}  # noqa: RUF012
    renamed: dict[str, str] = {}  # noqa: RUF012
    real_moves: dict[str, Day] = {}  # noqa: RUF012
    accepted: dict[str, Days] = {}  # noqa: RUF012
    rejected: dict[str, Days] = {}  # noqa: RUF012

    def ticker(self, symbol: str) -> str:
        """What a symbol trades under today, after any number of renames."""
        for _ in self.renamed:
            symbol = self.renamed.get(symbol, symbol)
        return symbol

    @model_validator(mode="after")
    def _renames_end(self) -> Self:
        if circular := [name for name in self.renamed if self.ticker(name) in self.renamed]:
            raise ValueError(f"{circular[0]} is renamed in a circle. To undo a rename, delete it")
        return self


def read_events(workspace: Workspace | None = None) -> Events:
    workspace = workspace or find_workspace()
    if not (workspace and (path := workspace.research / EVENTS_FILE).exists()):
        return Events()
    try:
        return read_toml(path, Events)
    except TarebookError as error:
        if path.is_file() and (number := re.search(_WITH_COMMA, path.read_bytes())):
            raise TarebookError(
                f"{error}\nWrite {number[1].decode()} with no comma and no quotes, and with a "
                "point before any decimals, as in 1234.50."
            ) from None
        raise


def how_to_delist(symbol: str) -> str:
    return (
        f'If it was delisted, add delisted."{symbol}" = CASH_A_SHARE to research/{EVENTS_FILE}; '
        f'if its ticker changed, add renamed."{symbol}" = "NEW".'
    )


def how_to_confirm(symbol: str, day: date | str) -> str:
    return f'If the move is real, add real_moves."{symbol}" = {day} to research/{EVENTS_FILE}.'
