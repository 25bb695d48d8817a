"""Economic series from FRED or a user's file, each value dated by when it was released."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

from tarebook.agents.evidence.archive import Record, end_of
from tarebook.agents.evidence.download import download
from tarebook.data.files.series import read_dated
from tarebook.errors import DataError

FRED_URL = "https://api.stlouisfed.org/fred"
PAGE_ROWS = 100_000
VINTAGE, LAGGED = "FRED vintage", "release lag"
# Days from the start of a period to a day by which its first release is normally out.
RELEASE_LAG_DAYS = {"GDP": 125, "UNRATE": 42, "CPIAUCSL": 50, "T10Y2Y": 1, "VIXCLS": 1}
# Market prices are not revised, and have more vintage dates than FRED will send at once.
REVISED = ("GDP", "UNRATE", "CPIAUCSL")


def fred_series(name: str) -> list[Record]:
    """Every vintage of a series that gets revised; otherwise its values, lagged."""
    query = {"series_id": name, "api_key": os.environ["FRED_API_KEY"], "file_type": "json"}
    if name in REVISED:
        query |= {"realtime_start": "1776-07-04", "realtime_end": "9999-12-31"}
    address = f"{os.environ.get('FRED_API_URL', FRED_URL)}/series/observations"
    rows: list[dict[str, str]] = []
    while True:
        page = urlencode({**query, "limit": PAGE_ROWS, "offset": len(rows)})
        reply = json.loads(download(f"{address}?{page}"))
        rows += reply["observations"]
        if len(rows) >= reply["count"]:
            break
        if not reply["observations"]:
            raise DataError(f"it sent {len(rows):,} of {reply['count']:,} rows")
    if name not in REVISED:
        return _lagged(name, ((row["date"], _number(row["value"])) for row in rows))
    # A vintage with no value withdraws the earlier one, so it is kept.
    return [
        Record("macro", "", end_of(row["realtime_start"]), name, VINTAGE, row["date"], value=value)
        for row, value in ((row, _number(row["value"])) for row in rows)
    ]


def file_series(path: Path) -> list[Record]:
    """A table as FRED exports it: dated by period, with a column a series."""
    table = read_dated(path).rename(columns=str.upper)
    names = [name for name in table if name in RELEASE_LAG_DAYS]
    if not names:
        raise DataError(f"{path} needs a column named one of {', '.join(RELEASE_LAG_DAYS)}.")
    columns = {name: table[name].dropna() for name in names}
    return [
        record
        for name, column in columns.items()
        for record in _lagged(name, zip(column.index.strftime("%Y-%m-%d"), column, strict=True))
    ]


def as_known(records: Iterable[Record]) -> dict[str, Record]:
    """One series' newest value for each period, oldest first, from records in time order."""
    newest = {record.period: record for record in records}
    return {period: newest[period] for period in sorted(newest) if newest[period].value is not None}


def _lagged(name: str, values: Iterable[tuple[str, float | None]]) -> list[Record]:
    lag = RELEASE_LAG_DAYS[name]
    return [
        Record("macro", "", end_of(released), name, LAGGED, period, value=value)
        for period, value in values
        if value is not None
        for released in [str(np.busday_offset(np.datetime64(period) + lag, 0, roll="forward"))]
    ]


def _number(text: str) -> float | None:
    return None if text == "." else float(text)
