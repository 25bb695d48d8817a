"""What a rule may know: the market through one close, and nothing later."""

from typing import Any
from weakref import finalize

import numpy as np
import pandas as pd

from tarebook.errors import RuleError
from tarebook.market.market import NEW, PRICE_FIELDS, Market
from tarebook.text import nearest


class _Seen:
    """How much of a market a view shows: its first `rows` days.

    `origin` is the first row with a price, and `hidden` marks today's non-members. `short` is
    whether more history was asked for today than there is, and `read` the fields ever asked for.
    """

    def __init__(self, market: Market) -> None:
        self.market, self.fields = market, {**market.scores, **market.fields}
        self.close, self.return_factor = market.close, market.return_factor
        listed = (row for row, closes in enumerate(market.close) if not np.isnan(closes).all())
        self.origin, self.rows, self.short = next(listed, len(market.dates)), 0, False
        self.hidden: np.ndarray | None = None
        self.read: set[str] = set()
        self._copies: dict[str, tuple[np.ndarray, int]] = {}

    def shown(self, values: np.ndarray) -> np.ndarray:
        return values if self.hidden is None else np.where(self.hidden, np.nan, values)

    def so_far(self, field: str) -> np.ndarray:
        """A copy of a field without its later days, as a slice can reach all of its array."""
        source = self.fields[field]
        # Zeros, as `empty` could hand back memory that still holds later prices.
        copy, filled = self._copies.get(field) or (np.zeros(source.shape), 0)
        copy[filled : self.rows] = source[filled : self.rows]
        self._copies[field] = copy, self.rows
        return copy


# By each view's id. A view has no attributes, so no path leads from it to the market's later days.
_SEEN: dict[int, _Seen] = {}
# numpy takes longer to convert a Python number than to subtract it from a row.
_ONE = np.ones(())


class MarketView:
    """What a rule is given: the market through one close, and nothing later.

    Arrays have a column for each of `symbols`, and NaN where a value is unknown.

    >>> def momentum(view, top=5):
    ...     return tb.top(view.ret(252, skip=21), top)
    """

    __slots__ = ("__weakref__",)

    @property
    def today(self) -> pd.Timestamp:
        """The last completed trading day."""
        seen = _SEEN[id(self)]
        return pd.Timestamp(seen.market.dates[seen.rows - 1])

    @property
    def symbols(self) -> tuple[str, ...]:
        """The column order of every array."""
        return _SEEN[id(self)].market.symbols

    def close(self, symbol: str | None = None) -> np.ndarray | float:
        """Today's as-traded closes, or one of them."""
        seen = _SEEN[id(self)]
        closes, columns = seen.shown(seen.close[seen.rows - 1]), seen.market.columns
        if symbol is None:
            return closes.copy()
        if symbol not in columns:
            raise RuleError(
                f"{symbol!r} is not one of the view's symbols{nearest(symbol, columns)}"
            )
        return float(closes[columns[symbol]])

    def history(self, n: int, field: str = "close", *, frame: bool = False) -> Any:
        """The last n rows, or all if there are fewer, adjusted for the actions known today.

        With `frame` they come as a DataFrame, with dates and symbols.
        """
        seen = _SEEN[id(self)]
        market = seen.market
        if isinstance(n, str) or (field not in seen.fields and field in market.columns):
            raise RuleError(_how_to_call(n, field, seen))
        if n < 1:
            raise RuleError(f"history needs at least one row, not {n}")
        if field not in seen.fields:
            raise RuleError(f"the data has no {field!r} field (it has {', '.join(seen.fields)})")
        seen.read.add(field)
        first = seen.rows - n
        if first < seen.origin:
            seen.short = True
            first = min(seen.origin, seen.rows - 1)
        rows = slice(first, seen.rows)
        values = seen.fields[field][rows]
        if field in PRICE_FIELDS and seen.return_factor is not None:
            factor = seen.return_factor[rows]
            values = values * (factor / factor[-1])
        elif field == "volume" and market.split_factor is not None:
            factor = market.split_factor[rows]
            values = values * (factor[-1] / factor)
        else:
            values = values.copy() if field == "nav" else seen.so_far(field)[rows]
        if field == "nav":
            # Funds post a day's NAV after its close, so it arrives with the next day.
            values[-1] = np.nan
        if values.shape[1] != len(market.symbols):
            values = np.broadcast_to(values, (len(values), len(market.symbols)))
        values = seen.shown(values)
        if frame:
            dates = pd.DatetimeIndex(market.dates[rows].astype("datetime64[us]"), name="date")
            return pd.DataFrame(values, dates, market.symbols, copy=True)
        values.flags.writeable = False
        return values

    def ret(self, n: int, skip: int = 0) -> np.ndarray:
        """Total return from n days ago to `skip` days ago."""
        seen = _SEEN[id(self)]
        if not 0 <= skip <= n:
            raise RuleError(f"ret({n}, skip={skip}) needs 0 <= skip <= n")
        first, last = seen.rows - 1 - n, seen.rows - 1 - skip
        if first < seen.origin:
            seen.short = True
            return np.full(len(seen.market.symbols), np.nan)
        growth, factor = seen.close[last] / seen.close[first], seen.return_factor
        if factor is not None:
            growth *= factor[last] / factor[first]
        return seen.shown(growth - _ONE)


def _how_to_call(n: Any, field: Any, seen: _Seen) -> str:
    name, count = (n, field) if isinstance(n, str) else (field, n)
    count = count if isinstance(count, int) else "N"
    if name in seen.fields:
        return f"history takes the number of rows first: history({count}, {name!r})"
    return f"history takes a number of rows and a field. Use history({count}, frame=True)[{name!r}]"


def delisting_wait(view: MarketView) -> int:
    """For the built-in rules: the rows without a price after which a name counts as gone."""
    return _SEEN[id(view)].market.delisting_wait


def new_scores(view: MarketView, n: int, name: str) -> np.ndarray:
    """For the built-in rules: a score's last n rows, with NaN where it was only carried forward."""
    rows, new = view.history(n, name), NEW.format(name)
    return view.history(n, new) if new in _SEEN[id(view)].fields else rows


class Feed:
    """Moves one view forward through a market's days. `seen` says what the rule asked of it."""

    def __init__(self, market: Market) -> None:
        self._view, self._members = MarketView(), market.members
        self.seen = _SEEN[id(self._view)] = _Seen(market)
        finalize(self._view, _SEEN.pop, id(self._view))

    def view(self, row: int) -> MarketView:
        """The view at the close of `row`."""
        seen = self.seen
        if row + 1 < seen.rows or row < 0:
            raise ValueError(f"A feed cannot go back to row {row}.")
        if self._members is not None:
            seen.hidden = ~self._members[row]
        seen.rows, seen.short = row + 1, row < seen.origin
        return self._view
