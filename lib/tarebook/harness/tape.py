"""Serve a market's past days to the driver, on a run's settings."""

from functools import cached_property

import numpy as np

from tarebook.book.costs import DEFAULT_COST_BPS, cost_rates
from tarebook.book.liquidity import Liquidity
from tarebook.book.settings import RETRY, Settings
from tarebook.book.terms import Days, Terms
from tarebook.errors import DataError
from tarebook.market.actions import ex_price
from tarebook.market.market import Market
from tarebook.metrics import daily_rate
from tarebook.text import listed

_BAR = ("open", "high", "low")


class Tape:
    """Rows are the market's. Nothing here depends on a rule, so a sweep's runs can share one."""

    def __init__(self, market: Market, settings: Settings) -> None:
        if settings.fill == "open" and "open" not in market.fields:
            raise DataError(f'fill="open" needs opening prices, and {market.source} has none.')
        self.market, self.settings = market, settings
        self.marks, self.actions = market.carried
        self.scheduled = settings.scheduled_rows(market)
        flat = DEFAULT_COST_BPS if settings.cost_bps is None else settings.cost_bps
        self._cost_rate = cost_rates(flat, market.symbols)[None]
        year = market.days_per_year
        rate = np.zeros(1) if market.cash_rate is None else market.cash_rate
        self._interest = [
            np.full(len(market.dates), daily_rate(rate + spread, year))
            for spread in (0.0, settings.margin_spread)
        ]
        self.terms = Terms(
            settings.limits.bounds,
            _sectors(market, settings),
            whole_shares=bool(settings.whole_shares),
            min_trade=float(settings.min_trade),
            retry=settings.no_price == RETRY,
            borrow_fee=float(daily_rate(settings.borrow_rate, year)),
            maintenance_margin=float(settings.maintenance_margin),
        )

    @property
    def unwatched(self) -> Market:
        """The market of the symbols that may be held, over all of its days."""
        symbols = (x for x in self.market.symbols if x not in self.settings.watch)
        return self.market.select(symbols, trim=False)

    def days(self, first: int, end: int, trading: np.ndarray | None = None) -> Days:
        """Rows `first` up to but not including `end`.

        Costs and volume caps are worked out only for the rows that are `trading`, if given.
        """
        market, settings, rows = self.market, self.settings, slice(first, end)
        everywhere = np.ones((1, len(market.symbols)))
        cost_rate, max_shares = self._cost_rate, everywhere * np.inf
        if "volume" in market.fields:
            trading = np.arange(first, end) if trading is None else trading
            liquidity = Liquidity.of(market)
            if settings.cost_bps is None:
                cost_rate = liquidity.cost_rate(trading)[rows]
            if settings.volume_cap is not None:
                max_shares = np.empty((end - first, len(market.symbols)))
                max_shares[trading - first] = (
                    liquidity.volume(trading)[trading] * settings.volume_cap
                )
        has_bar = market.fields.keys() >= set(_BAR)
        opens, highs, lows = (
            market.fields[x][rows] if has_bar else everywhere * np.nan for x in _BAR
        )
        actions = self.actions.take(slice(*self.actions.row.searchsorted([first, end])))
        return Days(
            dates=market.dates[rows],
            marks=self.marks[rows],
            quotes=market.fields[settings.fill][rows],
            prices=(self.marks if settings.fill == "close" else self._opens)[rows],
            cost_rate=cost_rate,
            max_shares=max_shares,
            members=everywhere > 0 if market.members is None else market.members[rows],
            bar=(opens, highs, lows),
            actions=actions._replace(row=actions.row - first),
            interest=self._interest[0][rows],
            margin_interest=self._interest[1][rows],
        )

    @cached_property
    def _opens(self) -> np.ndarray:
        """Opens with no holes. A missing one is yesterday's mark, adjusted for today's actions."""
        carried = np.vstack([self.marks[:1], self.marks[:-1]])
        row, column, ratio, cash = self.actions.take(self.actions.ratio > 0)
        carried[row, column] = ex_price(carried[row, column], ratio, cash)
        opens = self.market.fields["open"]
        return np.where(opens > 0, opens, carried)


def _sectors(market: Market, settings: Settings) -> np.ndarray:
    if settings.limits.max_sector is None:
        return np.zeros(len(market.symbols), np.int64)
    never_held = {*settings.watch, *settings.benchmark_weights}
    lacking = [name for name in market.symbols if name not in market.sectors]
    if lacking := [name for name in lacking if name not in never_held]:
        raise DataError(
            f"max_sector needs a sector for every symbol, and {listed(lacking)} has none. "
            "Use a universe with sectors, or tb.load(..., sectors={...})."
        )
    sectors = [market.sectors.get(name, "") for name in market.symbols]
    return np.unique(sectors, return_inverse=True)[1]
