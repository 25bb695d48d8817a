"""Which trial ledger is in use. Outside a workspace there is none, and nothing more is loaded."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tarebook.workspace.folders import find_workspace

if TYPE_CHECKING:
    from tarebook.workspace.ledger.trial_ledger import Ledger

LEDGER_FILE = "trials.db"
# The folders of the private ledgers that are open, innermost last.
_private: list[TemporaryDirectory] = []


@contextmanager
def private_ledger(private: bool = True) -> Iterator[None]:
    """Count the block's trials in a new, temporary ledger. Given False, it changes nothing.

    It is for examples, whose outputs must not depend on what else was run. A holdout still holds.

    >>> with tb.private_ledger(spec is None):
    ...     study = tb.study(spec or "momentum")
    """
    depth = len(_private)
    if private:
        _private.append(TemporaryDirectory(prefix="tarebook-trials-"))
    try:
        yield
    finally:
        _end_private(depth)


def use_private_ledger() -> None:
    """As `private_ledger`, until the process ends or, in a notebook, this cell is run again."""
    depth = len(_private)
    _private.append(TemporaryDirectory(prefix="tarebook-trials-"))
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not shell:
        return

    def after_this_cell(result: Any) -> None:
        # The next Run All may skip the call, once its parameters are no longer the example's.
        def before_each_cell(cell: Any) -> None:
            same_place = cell.cell_id and cell.cell_id == result.info.cell_id
            if same_place or cell.raw_cell == result.info.raw_cell:
                shell.events.unregister("pre_run_cell", before_each_cell)
                _end_private(depth)

        shell.events.unregister("post_run_cell", after_this_cell)
        shell.events.register("pre_run_cell", before_each_cell)

    shell.events.register("post_run_cell", after_this_cell)


def current_ledger(*, shared: bool = False) -> "Ledger | None":
    """The ledger in use, or with `shared` the workspace's own even if a private one is."""
    workspace, private = find_workspace(), _private and not shared
    if not (workspace or private):
        return None
    from tarebook.workspace.ledger.trial_ledger import Ledger

    if workspace and not private:
        return Ledger.of(workspace)
    folder = Path(_private[-1].name)
    return Ledger(folder / LEDGER_FILE, folder / "record", private=True)


def _end_private(depth: int) -> None:
    while len(_private) > depth:
        _private.pop().cleanup()
