"""Which broker a workspace trades at."""

from collections.abc import Iterable
from contextlib import closing, suppress

from tarebook.errors import TarebookError
from tarebook.paper.alpaca import Alpaca
from tarebook.paper.broker import RETRY_SECONDS, Broker
from tarebook.paper.ibkr import PAPER_PREFIX, InteractiveBrokers
from tarebook.paper.journal import read_journal
from tarebook.shadow.store import PAPER, book_path
from tarebook.workspace.files import Strict, read_toml
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import last_promoted

SETTINGS_FILE = "paper.toml"
BROKERS = {"alpaca": Alpaca, "ibkr": InteractiveBrokers}
# For a command that someone is waiting on at the keyboard.
QUICK_RETRY_SECONDS = (1,)


class PaperSettings(Strict):
    broker: str = ""


def open_broker(
    workspace: Workspace | None, name: str | None, waits: Iterable[float] = RETRY_SECONDS
) -> closing[Broker]:
    """The broker of that name or else the workspace's, for use in a `with` block."""
    name = name or (workspace and _broker_of(workspace)) or "alpaca"
    if name not in BROKERS:
        raise TarebookError(
            f"The broker should be {' or '.join(map(repr, BROKERS))}, not {name!r}. "
            f"Correct --broker, or research/{SETTINGS_FILE}."
        )
    return closing(BROKERS[name](waits))


def _broker_of(workspace: Workspace) -> str:
    """With no setting it is the book's, or a halt could look for its orders at another broker."""
    path = workspace.research / SETTINGS_FILE
    if path.exists() and (name := read_toml(path, PaperSettings).broker):
        return name
    # A halt must reach a broker even if the mode log or the journal is lost.
    with (
        suppress(TarebookError),
        read_journal(book_path(workspace, last_promoted(workspace), PAPER)) as journal,
    ):
        if (last := journal.last_check()) and last.account.startswith(PAPER_PREFIX):
            return "ibkr"
    return ""
