"""The one place that reads the time. Call it as `clock.now()`, so that tests can set it."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
