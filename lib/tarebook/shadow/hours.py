"""When the daily cycle may run: from half an hour before the close until the close."""

from datetime import datetime, timedelta

import pandas as pd

from tarebook.calendar import Calendar

LEAD = timedelta(minutes=30)


def next_due(calendar: Calendar, now: datetime) -> pd.Timestamp:
    """When the next cycle opens, in the exchange's zone; in the past while one may run."""
    close = calendar.close_time(calendar.next_day(calendar.last_closed_day(now)))
    return (close - LEAD).tz_convert(calendar.zone)


def open_day(calendar: Calendar, now: datetime) -> str | None:
    """The trading day whose cycle may run at `now`, if there is one."""
    day = calendar.next_day(calendar.last_closed_day(now))
    return str(day) if now >= next_due(calendar, now) else None
