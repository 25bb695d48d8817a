"""`tb.load`: prices from wherever they are, as a Market."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import NYSE, OWN_DATES, Calendar, get_calendar
from tarebook.data.sample import SAMPLES, read_sample
from tarebook.market.actions import Actions
from tarebook.market.market import FIELDS, Market


def load(source: Any, *, symbols: Iterable[str] | None = None, calendar: str = NYSE) -> Market:
    """The sample, or a long as-traded or wide table in a DataFrame or Parquet file."""
    if isinstance(source, pd.DataFrame):
        table, name = source, "a table"
    else:
        table = read_sample(source) if source in SAMPLES else pd.read_parquet(source)
        name = str(source)
    if "symbol" in table:
        table = table.assign(date=pd.to_datetime(table["date"]))
        wide = {
            field: table.pivot(index="date", columns="symbol", values=field)
            for field in (*FIELDS, "dividend", "split")
            if field in table
        }
    else:
        wide = {"close": table}
    dates = pd.DatetimeIndex(wide["close"].index).to_numpy("datetime64[D]")
    days = Calendar.from_dates(dates) if calendar == OWN_DATES else get_calendar(calendar)
    dates = days.between(dates[0], dates[-1])
    arrays = {
        field: np.ascontiguousarray(values.reindex(dates).to_numpy(float))
        for field, values in wide.items()
    }
    nothing = np.zeros_like(arrays["close"])
    dividend, split = (np.nan_to_num(arrays.pop(key, nothing)) for key in ("dividend", "split"))
    actions = Actions.from_tables(dividend, np.where(split == 0, 1, split))
    market = Market(dates, tuple(wide["close"].columns), arrays, days, actions, source=name)
    return market if symbols is None else market.select(symbols)
