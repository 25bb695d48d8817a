"""What a rule may know: the market through one close, and nothing later."""

from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import RuleError
from tarebook.market.market import NEW, PRICE_FIELDS, Market
from tarebook.text import nearest

# Tuples, so that no score's name can collide with them.
_RETURN_FACTOR = ("return factor",)
_SPLIT_FACTOR = ("split factor",)
_DATES = ("dates",)


class _Seen:
    """A view's data: the first `rows` days, with no path back to the market and its later days.

    `origin` is the first row with a price, and `hidden` marks today's non-members. `short` is
    whether more history was asked for today than there is, and `read` the fields ever asked for.
    """

    __slots__ = (
        "arrays",
        "columns",
        "hidden",
        "origin",
        "read",
        "rows",
        "short",
        "symbols",
        "wait",
    )

    def __init__(self, symbols: tuple[str, ...], arrays: dict, origin: int, wait: int) -> None:
        self.symbols = symbols
        self.columns = {symbol: column for column, symbol in enumerate(symbols)}
        self.arrays = arrays
        self.origin, self.wait = origin, wait
        self.rows = 0
        self.hidden: np.ndarray | None = None
        self.short = False
        self.read: set[str] = set()

    def shown(self, values: np.ndarray) -> np.ndarray:
        return values if self.hidden is None else np.where(self.hidden, np.nan, values)


class MarketView:
    """What a rule is given: the market through one close, and nothing later.

    Arrays have a column for each of `symbols`, and NaN where a value is unknown.

    >>> def momentum(view, top=5):
    ...     return tb.top(view.ret(252, skip=21), top)
    """

    __slots__ = ("_seen",)

    def __init__(self, seen: _Seen) -> None:
        self._seen = seen

    @property
    def today(self) -> pd.Timestamp:
        """The last completed trading day."""
        return pd.Timestamp(self._seen.arrays[_DATES][self._seen.rows - 1])

    @property
    def symbols(self) -> tuple[str, ...]:
        """The column order of every array."""
        return self._seen.symbols

    def close(self, symbol: str | None = None) -> np.ndarray | float:
        """Today's as-traded closes, or one of them."""
        seen = self._seen
        closes = seen.shown(seen.arrays["close"][seen.rows - 1])
        if symbol is None:
            return closes.copy()
        if symbol not in seen.columns:
            raise RuleError(
                f"{symbol!r} is not one of the view's symbols{nearest(symbol, seen.symbols)}"
            )
        return float(closes[seen.columns[symbol]])

    def history(self, n: int, field: str = "close", *, frame: bool = False) -> Any:
        """The last n rows, or all if there are fewer, adjusted for the actions known today.

        With `frame` they come as a DataFrame, with dates and symbols.
        """
        seen = self._seen
        if isinstance(n, str) or (
            isinstance(field, str) and field in seen.columns and field not in seen.arrays
        ):
            raise RuleError(_how_to_call(n, field, seen))
        if n < 1:
            raise RuleError(f"history needs at least one row, not {n}")
        if field not in seen.arrays:
            known = ", ".join(name for name in seen.arrays if isinstance(name, str))
            raise RuleError(f"the data has no {field!r} field (it has {known})")
        seen.read.add(field)
        first = seen.rows - n
        if first < seen.origin:
            seen.short = True
            first = min(seen.origin, seen.rows - 1)
        rows = slice(first, seen.rows)
        values = seen.arrays[field][rows]
        if field in PRICE_FIELDS and _RETURN_FACTOR in seen.arrays:
            factor = seen.arrays[_RETURN_FACTOR][rows]
            values = values * (factor / factor[-1])
        elif field == "volume" and _SPLIT_FACTOR in seen.arrays:
            factor = seen.arrays[_SPLIT_FACTOR][rows]
            values = values * (factor[-1] / factor)
        elif values.shape[1] != len(seen.symbols):
            values = np.broadcast_to(values, (len(values), len(seen.symbols)))
        values = seen.shown(values)
        if frame:
            dates = pd.DatetimeIndex(
                seen.arrays[_DATES][rows].astype("datetime64[us]"), name="date"
            )
            return pd.DataFrame(values, dates, seen.symbols, copy=True)
        values.flags.writeable = False
        return values

    def ret(self, n: int, skip: int = 0) -> np.ndarray:
        """Total return from n days ago to `skip` days ago."""
        seen = self._seen
        if not 0 <= skip <= n:
            raise RuleError(f"ret({n}, skip={skip}) needs 0 <= skip <= n")
        first, last = seen.rows - 1 - n, seen.rows - 1 - skip
        if first < seen.origin:
            seen.short = True
            return np.full(len(seen.symbols), np.nan)
        close, factor = seen.arrays["close"], seen.arrays.get(_RETURN_FACTOR)
        growth = close[last] / close[first]
        if factor is not None:
            growth *= factor[last] / factor[first]
        growth -= 1.0
        return seen.shown(growth)


def _how_to_call(n: Any, field: Any, seen: _Seen) -> str:
    name, count = (n, field) if isinstance(n, str) else (field, n)
    count = count if isinstance(count, int) else "N"
    if name in seen.arrays:
        return f"history takes the number of rows first: history({count}, {name!r})"
    return f"history takes a number of rows and a field. Use history({count}, frame=True)[{name!r}]"


def delisting_wait(view: MarketView) -> int:
    """For the built-in rules: the rows without a price after which a name counts as gone."""
    return view._seen.wait


def new_scores(view: MarketView, n: int, name: str) -> np.ndarray:
    """For the built-in rules: a score's last n rows, with NaN where it was only carried forward."""
    rows = view.history(n, name)
    return view.history(n, NEW.format(name)) if NEW.format(name) in view._seen.arrays else rows


class Feed:
    """Copies each day into the view's own buffers as it arrives, so no later day is there."""

    def __init__(self, market: Market) -> None:
        sources: dict = {**market.scores, **market.fields, _RETURN_FACTOR: market.return_factor}
        sources[_DATES] = market.dates
        if "volume" in sources:
            sources[_SPLIT_FACTOR] = market.split_factor
        sources = {name: array for name, array in sources.items() if array is not None}
        # Zeros, as `empty` could hand back memory that still holds later prices.
        buffers = {name: np.zeros(array.shape, array.dtype) for name, array in sources.items()}
        self._pairs = [(buffers[name], sources[name]) for name in sources if name != "nav"]
        self._market = market
        listed = (row for row, closes in enumerate(market.close) if not np.isnan(closes).all())
        origin = next(listed, len(market.dates))
        self._seen = _Seen(market.symbols, buffers, origin, market.delisting_wait)
        self._view = MarketView(self._seen)

    @property
    def ran_short(self) -> bool:
        """Whether today's view was asked for more history than there is."""
        return self._seen.short

    @property
    def fields_read(self) -> set[str]:
        return self._seen.read

    def view(self, row: int) -> MarketView:
        """The view at the close of `row`. A feed only moves forward."""
        seen, market = self._seen, self._market
        first, end = seen.rows, row + 1
        if end < first or end < 1:
            raise ValueError(f"A feed cannot go back to row {row}.")
        for buffer, source in self._pairs:
            buffer[first:end] = source[first:end]
        if "nav" in seen.arrays:
            # Funds post a day's NAV after its close, so it arrives with the next day.
            first = max(first - 1, 0)
            seen.arrays["nav"][first:row] = market.fields["nav"][first:row]
            seen.arrays["nav"][row] = np.nan
        if market.members is not None:
            seen.hidden = ~market.members[row]
        seen.rows, seen.short = end, row < seen.origin
        return self._view
