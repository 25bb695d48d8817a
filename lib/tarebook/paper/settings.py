"""Which broker a workspace trades at."""

from collections.abc import Iterable
from contextlib import closing
from typing import Literal

from tarebook.paper.alpaca import Alpaca
from tarebook.paper.broker import RETRY_SECONDS, Broker
from tarebook.paper.ibkr import InteractiveBrokers
from tarebook.workspace.files import Strict, read_toml
from tarebook.workspace.folders import Workspace

BROKERS = {"alpaca": Alpaca, "ibkr": InteractiveBrokers}
# For a command that someone is waiting on at the keyboard.
QUICK_RETRY_SECONDS = (1,)


class PaperSettings(Strict):
    """research/paper.toml."""

    broker: Literal["alpaca", "ibkr"] = "alpaca"


def open_broker(
    workspace: Workspace | None, name: str | None, waits: Iterable[float] = RETRY_SECONDS
) -> closing[Broker]:
    """The broker of that name or else the workspace's, for use in a `with` block."""
    settings = PaperSettings()
    if workspace and (path := workspace.research / "paper.toml").exists():
        settings = read_toml(path, PaperSettings)
    return closing(BROKERS[name or settings.broker](waits))
