"""An ISO week."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from tarebook.errors import TarebookError

YEARS = range(1800, 2260)
WEEK_PATTERN = r"(\d{4})[-_ ]?[Ww](\d\d?)(?!\d)"


@dataclass(frozen=True)
class Week:
    """An ISO week, Monday to Sunday."""

    monday: date

    @classmethod
    def of(cls, day: date) -> "Week":
        return cls(day - timedelta(days=day.weekday()))

    @classmethod
    def parse(cls, text: str) -> "Week":
        with suppress(ValueError):
            if named := re.fullmatch(WEEK_PATTERN, text.strip()):
                day = date.fromisocalendar(int(named[1]), int(named[2]), 1)
            else:
                day = date.fromisoformat(text.strip())
            if day.year in YEARS:
                return cls.of(day)
        raise TarebookError(
            f"{text!r} is no week. Give an ISO week such as 2021-W23, or a day in it such as "
            "2021-06-11."
        )

    @property
    def first(self) -> str:
        return str(self.monday)

    @property
    def last(self) -> str:
        return str(self.monday + timedelta(days=6))

    def __contains__(self, time: str) -> bool:
        return self.first <= time[:10] <= self.last

    def __str__(self) -> str:
        return f"{self.monday:%G-W%V}"
