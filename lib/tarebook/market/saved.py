"""A market as one table and back, with nothing lost: the format of `Market.save`."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd

from tarebook.calendar import OWN_DATES, Calendar, get_calendar
from tarebook.errors import DataError
from tarebook.market.actions import Actions
from tarebook.market.market import FIELDS, Finding, Market

FORMAT = 1
# The key of the table's attrs that holds all that is not a column.
ABOUT = "tarebook market"
_PLAIN = ("sectors", "source", "snapshot", "simulated", "unpriced_members", "cash_earns")


def to_table(market: Market) -> pd.DataFrame:
    """A row for each day and symbol, which other programs can read as prices as traded."""
    shape, calendar = market.close.shape, market.calendar
    arrays = {**market.fields, "dividend": np.zeros(shape), "split": np.ones(shape)}
    row, column, ratio, cash = market.actions
    arrays["split"][row, column], arrays["dividend"][row, column] = ratio, cash
    arrays |= {f"score {name}": array for name, array in market.scores.items()}
    if market.members is not None:
        arrays["member"] = market.members
    if market.cash_rate is not None:
        arrays["cash_rate"] = market.cash_rate[:, None]
    index = pd.MultiIndex.from_product([market.index, market.symbols], names=["date", "symbol"])
    table = pd.DataFrame(
        {name: np.broadcast_to(x, shape).ravel() for name, x in arrays.items()}, index
    )
    table.attrs[ABOUT] = {name: getattr(market, name) for name in _PLAIN} | {
        "format": FORMAT,
        "shape": [*index.names, *table.columns, len(table)],
        "fingerprint": market.fingerprint,
        "scores": {name: array.shape[1] for name, array in market.scores.items()},
        "calendar": calendar.code,
        "own_days": calendar.days.astype(str).tolist() if calendar.code == OWN_DATES else [],
        "short_days": calendar.days[~calendar.full].astype(str).tolist(),
        "findings": [[x and str(x) for x in astuple(found)] for found in market.findings],
        "days": [x and str(x) for x in (market.as_of, *(market.rated or ()))],
        "halted": sorted(market.halted),
    }
    return table


def from_table(table: pd.DataFrame, where: str) -> Market | None:
    """None if the table was changed after it was saved."""
    about = table.attrs[ABOUT]
    if about["format"] > FORMAT:
        raise DataError(f"{where} was written by a newer tarebook. Upgrade to open it.")
    if [*table.index.names, *table.columns, len(table)] != about["shape"]:
        return None
    dates, symbols = table.index.unique("date"), table.index.unique("symbol")
    arrays = {name: table[name].to_numpy().reshape(len(dates), len(symbols)) for name in table}
    own_days, short_days = (np.array(about[x], "datetime64[D]") for x in ("own_days", "short_days"))
    calendar = Calendar.from_dates(own_days) if len(own_days) else get_calendar(about["calendar"])
    as_of, *rated = _days(about["days"])
    market = Market(
        dates.to_numpy("datetime64[D]"),
        tuple(symbols),
        {name: arrays[name] for name in FIELDS if name in arrays},
        replace(calendar, full=~np.isin(calendar.days, short_days)),
        Actions.from_tables(arrays["dividend"], arrays["split"]),
        {
            name: arrays[f"score {name}"][:, :width].copy()
            for name, width in about["scores"].items()
        },
        arrays.get("member"),
        cash_rate=arrays["cash_rate"][:, 0].copy() if "cash_rate" in arrays else None,
        findings=tuple(Finding(*x[:4], *_days(x[4:6]), *x[6:]) for x in about["findings"]),
        rated=tuple(rated) or None,
        as_of=as_of,
        halted=frozenset(about["halted"]),
        **{name: about[name] for name in _PLAIN},
    )
    return market if market.fingerprint == about["fingerprint"] else None


def _days(written: list[str | None]) -> list:
    return [day and np.datetime64(day) for day in written]
