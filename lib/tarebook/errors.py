"""The errors that a user can fix. The command prints these without a traceback."""

import sys
from typing import Any


class TarebookError(ValueError):
    """Says what happened, where, and how to fix it."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of the library's own frames."""
        return [f"{type(self).__name__}: {self}"]


class DataError(TarebookError):
    """Data that cannot be read, or must not be traded on."""


class RuleError(TarebookError):
    """A rule raised, or returned something that is not a decision."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped long work. The message says how far it got, and shows with no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        usual = sys.excepthook

        def show(kind: type, error: BaseException, frames: Any) -> None:
            print(error, file=sys.stderr) if error is self else usual(kind, error, frames)

        sys.excepthook = show

    def _render_traceback_(self) -> list[str]:
        return [str(self)]
