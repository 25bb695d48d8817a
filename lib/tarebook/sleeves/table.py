"""A table of dated weights, made elsewhere, standing in for a rule."""

import numpy as np
import pandas as pd

from tarebook.calendar import DateLike, as_day
from tarebook.errors import RuleError
from tarebook.market.market import Market
from tarebook.market.view import MarketView


class WeightsTable:
    """A row dated d is what was known at d's close, so it trades on the next trading day.

    An empty row is no decision. On a day without a row, the table gives its newest one if it
    is to `repeat`, and otherwise no decision. A run from `start` opens on the newest row before it.
    """

    __name__ = "weights table"

    def __init__(
        self, table: pd.DataFrame, market: Market, *, repeat: bool, start: DateLike | None = None
    ) -> None:
        table = table.set_index("date") if "date" in table else table
        if pd.api.types.is_numeric_dtype(table.index):
            raise RuleError("A table of weights needs dates as its index, and a column a symbol.")
        try:
            dates = pd.to_datetime(table.index, format="ISO8601").tz_localize(None).normalize()
            table = table.astype(float).set_axis(dates).dropna(how="all").sort_index()
        except (TypeError, ValueError) as cause:
            raise RuleError(f"A table of weights needs dates and numbers: {cause}") from None
        unknown = [str(symbol) for symbol in table.columns if symbol not in market.symbols]
        if unknown:
            raise RuleError(f"The table of weights names the unknown symbol {', '.join(unknown)}.")
        if not table.index.is_unique:
            twice = table.index[table.index.duplicated()][0]
            raise RuleError(f"The table of weights has two rows for {twice:%Y-%m-%d}.")
        dated = table.index.to_numpy("datetime64[D]")
        kept = dated <= market.dates[-1]
        # A row dated on a weekend or holiday is seen with the close before it.
        rows = market.dates.searchsorted(dated[kept], "right") - 1
        first_fill = 0 if start is None else int(market.dates.searchsorted(as_day(start)))
        self.days = market.dates[np.maximum(rows, max(first_fill - 1, 0))]
        self.weights = table.reindex(columns=list(market.symbols), fill_value=0).to_numpy()[kept]
        self.repeat = repeat

    def __call__(self, view: MarketView) -> np.ndarray | None:
        today = view.today.to_datetime64().astype("datetime64[D]")
        row = self.days.searchsorted(today, "right") - 1
        if row < 0 or not (self.repeat or self.days[row] == today):
            return None
        return self.weights[row]
