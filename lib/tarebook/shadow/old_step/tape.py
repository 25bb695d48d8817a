"""Serve a market's past days to the step: their marks, actions, quotes and terms."""

import numpy as np

from tarebook.book.costs import cost_rates
from tarebook.book.settings import Settings
from tarebook.errors import DataError
from tarebook.market.actions import Actions, ex_price
from tarebook.market.market import Market
from tarebook.metrics import daily_rate
from tarebook.shadow.old_step.gate import Universe
from tarebook.shadow.old_step.ledger import Days
from tarebook.shadow.old_step.sizing import Quotes
from tarebook.shadow.old_step.step import Terms
from tarebook.text import listed

VOLUME_WINDOW = 20


class Tape:
    """Rows are the market's. Nothing here depends on a rule, so a sweep's runs can share one."""

    def __init__(self, market: Market, settings: Settings) -> None:
        if settings.fill == "open" and "open" not in market.fields:
            raise DataError(f'fill="open" needs opening prices, and {market.source} has none.')
        self.market, self.settings = market, settings
        self.marks, self.actions = market.carried
        self.cost_rate = cost_rates(settings.cost_bps, market.symbols)
        self.scheduled = settings.scheduled_rows(market)
        rate, days_per_year = market.cash_rate, market.days_per_year
        self.interest = None if rate is None else daily_rate(rate, days_per_year)
        self._first_action = self.actions.row.searchsorted(range(len(market.dates) + 1)).tolist()
        self._complete = self.marks is market.close and settings.fill == "close"
        self._capped = settings.volume_cap is not None and "volume" in market.fields
        self._max_shares: dict[int, np.ndarray] = {}
        universe = Universe(
            sector=_sectors(market) if settings.limits.max_sector is not None else None
        )
        self._terms = Terms(settings.limits, universe, settings.whole_shares)

    def days(self, first: int, end: int) -> Days:
        """Rows `first` up to but not including `end`."""
        low, high = self._first_action[first], self._first_action[end]
        actions = None
        if low < high:
            row, column, ratio, cash = self.actions
            at = slice(low, high)
            actions = Actions(row[at] - first, column[at], ratio[at], cash[at])
        interest = None if self.interest is None else self.interest[first:end]
        return Days(self.marks[first:end], actions, interest)

    def quotes(self, row: int, *, with_bar: bool = False) -> Quotes:
        """The prices at which `row` fills. Only limit orders need the bar."""
        fields, price, tradable = self.market.fields, self.marks[row], None
        if not self._complete:
            traded = fields[self.settings.fill][row]
            tradable = traded > 0
            if self.settings.fill == "open":
                price = np.where(tradable, traded, self._carried_into(row))
        bar = None
        if with_bar and fields.keys() >= {"open", "high", "low"}:
            bar = (fields["open"][row], fields["high"][row], fields["low"][row])
        return Quotes(price, self.cost_rate, tradable, self.max_shares(row), bar)

    def terms(self, row: int) -> Terms:
        if self.market.members is None:
            return self._terms
        universe = self._terms.universe._replace(members=self.market.members[row])
        return self._terms._replace(universe=universe)

    def max_shares(self, row: int) -> np.ndarray | None:
        """The volume cap for a fill on `row`, from the days before it, in `row`'s shares.

        `row` may be one past the last, and is then in the last day's shares.
        """
        if not self._capped:
            return None
        if row not in self._max_shares:
            window = slice(max(row - VOLUME_WINDOW, 0), row)
            volume, splits = self.market.fields["volume"][window], self.market.split_factor
            if splits is not None:
                volume = volume * (splits[min(row, len(splits) - 1)] / splits[window])
            # Sorting puts NaN last, which makes this nanmedian at a tenth of its cost.
            ranked = np.sort(volume.T.copy())
            last = np.count_nonzero(ranked == ranked, axis=1) - 1
            each = np.arange(len(ranked))
            median = (ranked[each, last // 2] + ranked[each, (last + 1) // 2]) / 2
            known = ranked[each, last] > 0
            self._max_shares[row] = np.where(known, median * self.settings.volume_cap, np.inf)
        return self._max_shares[row]

    def _carried_into(self, row: int) -> np.ndarray:
        """Yesterday's marks after today's actions: at the open, today's close is not yet known."""
        price = self.marks[row - 1].copy()
        today = self.actions.take(slice(self._first_action[row], self._first_action[row + 1]))
        today = today.take(today.ratio > 0)
        price[today.column] = ex_price(price[today.column], today.ratio, today.cash)
        return price


def _sectors(market: Market) -> np.ndarray:
    lacking = [symbol for symbol in market.symbols if symbol not in market.sectors]
    if lacking:
        raise DataError(
            f"max_sector needs a sector for every symbol, and {listed(lacking)} has none. "
            "Use a universe with sectors, or tb.load(..., sectors={...})."
        )
    return np.unique([market.sectors[name] for name in market.symbols], return_inverse=True)[1]
