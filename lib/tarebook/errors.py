"""The errors that a user can fix. The command prints these without a traceback."""


class TarebookError(ValueError):
    """Says what happened, where, and how to fix it."""


class DataError(TarebookError):
    """Data that cannot be read, or must not be traded on."""


class RuleError(TarebookError):
    """A rule raised, or returned something that is not a decision."""
