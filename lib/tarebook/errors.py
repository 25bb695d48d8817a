"""The errors that a user can fix. The command prints these without a traceback."""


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
    """Ctrl-C stopped long work. The message says how far it got."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]
