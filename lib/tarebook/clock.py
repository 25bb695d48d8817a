"""The one place that reads the time. Call it as `clock.now()`, so that tests can set it."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

NEW_YORK = ZoneInfo("America/New_York")


def now() -> datetime:
    return datetime.now(UTC)


def stamp(time: datetime) -> str:
    """UTC to the microsecond, as text that sorts."""
    return time.astimezone(UTC).isoformat(timespec="microseconds")
