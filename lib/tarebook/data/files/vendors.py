"""Research data that gives more, or other, than prices: returns, CRSP and Sharadar."""

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar, rows_per_year, spacing
from tarebook.data.history import AS_TRADED, BAR, SPLIT_ADJUSTED, TOTAL_RETURN, History, runs
from tarebook.market.actions import size, split_ratio
from tarebook.tables.cells import numbers
from tarebook.tables.dated import key, keyed, require_returns, split_dates

COLUMNS = ("return", "delisting_return", "unadjusted_close")
# Ken French's marks for a missing value.
FRENCH_MISSING = (-99.99, -999.0)
# A price must stay above zero, so a total loss leaves this much of it.
LEAST_LEFT = 1e-12
FIRST_LEVEL = 100.0
# CRSP's headings before 2025, and its daily and monthly ones since.
_CRSP = {
    "symbol": ("permno", "ticker"),
    "date": ("date", "dlycaldt", "mthcaldt", "caldt"),
    "close": ("prc", "dlyprc", "mthprc"),
    "return": ("ret", "dlyret", "mthret"),
    "delisting_return": ("dlret", "delret"),
    "volume": ("vol", "dlyvol", "mthvol"),
    "open": ("openprc", "dlyopen"),
    "price_factor": ("cfacpr", "dlycumfacpr"),
}


def is_crsp(table: pd.DataFrame) -> bool:
    keys = {*map(key, table.columns), *map(key, table.index.names)}
    has = {name for name, headings in _CRSP.items() if keys.intersection(headings)}
    return {"close", "return"} <= has or ("permno" in keys and bool(has & {"close", "return"}))


def from_crsp(table: pd.DataFrame, where: str, calendar: Calendar | None) -> pd.DataFrame:
    """A CRSP extract under our headings. PERMNO names the security, as its ticker may change."""
    table = keyed(table.reset_index() if any(table.index.names) else table)
    found = {
        name: table[x] for name, headings in _CRSP.items() for x in headings[::-1] if x in table
    }
    for name in found.keys() - {"symbol", "date"}:
        # A letter, or a number such as -66, is the reason why a value is missing.
        lettered = found[name].astype(str).str.fullmatch(r"\s*[A-Z]\s*")
        cells = numbers(found[name].mask(lettered), where)
        if name in ("close", "open"):
            # A negative price is the midpoint of the bid and ask, on a day with no trade.
            cells = np.where(cells == 0, np.nan, abs(cells))
        found[name] = np.where(cells < -1, np.nan, cells)
    if "price_factor" in found and "close" in found and "return" not in found:
        factor = np.where(found["price_factor"] > 0, found["price_factor"], np.nan)
        found |= {"unadjusted_close": found["close"], "close": found["close"] / factor}
        found.pop("open", None)
    if "permno" in table:
        found["symbol"] = numbers(table["permno"], where)
    prices = pd.DataFrame({"close": np.nan, "return": np.nan, **found}, table.index)
    # The monthly files that have the old headings count volume in hundreds of shares.
    if "vol" in table and spacing(np.unique(split_dates(prices, where, calendar)[0])) >= 28:
        prices["volume"] *= 100
    return prices


def make_prices(history: History, unit: float | None) -> None:
    """Leave only prices and actions in the history. `unit` is that of any returns."""
    values = history.values
    if "unadjusted_close" in values:
        _find_splits(history, values.pop("unadjusted_close"))
    if unit is not None:
        returns = values.pop("return" if "return" in values else "close")
        if not np.isnan(returns).all() or "close" not in values:
            _compound(history, np.where(np.isin(returns, FRENCH_MISSING), np.nan, returns * unit))
    if "delisting_return" in values:
        _pay_delistings(history, values.pop("delisting_return") * (unit or 1))


def _find_splits(history: History, unadjusted: np.ndarray) -> None:
    """Sharadar's close is adjusted only for splits, so each step from `unadjusted` is a split."""
    history.basis = SPLIT_ADJUSTED
    rows = np.flatnonzero((unadjusted > 0) & (history.close > 0))
    factor = unadjusted[rows] / history.close[rows]
    steps = factor[:-1] / factor[1:]
    # Closes are rounded to a tenth of a cent.
    for at in np.flatnonzero(size(steps) > 1.002 + 0.002 / history.close[rows[1:]]):
        history.put("split", rows[at + 1], split_ratio(steps[at], 1.002) or steps[at])


def _compound(history: History, returns: np.ndarray) -> None:
    """Make a holder earn these returns. Closes stay as traded; the rest is paid in shares."""
    close = history.values.get("close", np.full(len(returns), np.nan))
    priced, known = close > 0, ~np.isnan(returns)
    if not priced.any() or (returns < -1).any():
        what = f'{history.where}, {history.symbol} (for percentages, say "percent_returns")'
        require_returns(returns, what, rows_per_year(history.dates))
    growth = np.where(known, np.maximum(1 + returns, LEAST_LEFT), 1.0)
    level = growth.cumprod()
    # A day with a return and no price follows on from the nearest price, or from FIRST_LEVEL.
    scale = pd.Series(np.where(priced, close / level, np.nan)).ffill().bfill().fillna(FIRST_LEVEL)
    # The row before the first return holds the price from which it was earned.
    filled = known | (np.arange(len(known)) == known.argmax() - 1)
    close = np.where(filled & ~priced, level * scale.to_numpy(), close)
    kept = history.values.keys() & {*BAR, "volume", "delisting_return"}
    history.values = {name: history.values[name] for name in kept} | {"close": close}
    history.basis = AS_TRADED if priced.any() else TOTAL_RETURN
    if priced.any():
        shares = growth / history.growth()
        history.values["split"] = np.where(known & (abs(shares - 1) > 1e-5), shares, 1.0)
    history.values["dividend"] = np.zeros(len(close))


def _pay_delistings(history: History, returns: np.ndarray) -> None:
    """A delisting return moves the last price, on its own row or on top of that row's return."""
    # A column may have zeros for blanks, or a symbol's one return on all of its rows.
    given = (returns >= -1) & ((returns != 0) | (np.count_nonzero(returns == 0) == 1))
    for first, end in runs(given).tolist():
        if len(priced := history.priced[history.priced < end]):
            row = max(first, priced[-1])
            paid = history.close[priced[-1]] * max(1 + returns[row], LEAST_LEFT)
            history.scale(BAR, np.nan, row)
            history.put("close", row, paid)
            history.explain(row, row)
            text = f"it was delisted on {{days}}, with a return of {returns[row]:+.1%}."
            history.flag("corrected", "delisting return", text, row)
