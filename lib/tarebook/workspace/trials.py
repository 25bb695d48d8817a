"""Which trial ledger is in use. Outside a workspace there is none, and nothing more is loaded."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tarebook.workspace.folders import find_workspace

if TYPE_CHECKING:
    from tarebook.workspace.trial_ledger import Ledger

LEDGER_FILE = "trials.db"
_private: list[TemporaryDirectory] = []


def use_private_ledger() -> None:
    """Count trials in a new, temporary ledger for the rest of this process.

    For examples, whose outputs must not depend on what else was run. A holdout still holds.
    """
    _private.append(TemporaryDirectory(prefix="tarebook-trials-"))


def current_ledger(*, shared: bool = False) -> "Ledger | None":
    """The ledger in use, or with `shared` the workspace's own even if a private one is."""
    if _private and not shared:
        home = Path(_private[-1].name)
    elif workspace := find_workspace():
        home = workspace.home
    else:
        return None
    from tarebook.workspace.trial_ledger import Ledger

    return Ledger(home / LEDGER_FILE)
