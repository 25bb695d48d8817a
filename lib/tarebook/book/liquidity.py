"""How much of each symbol can trade on a day, and at what cost, from the days before it."""

from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary, proxy

import numpy as np

from tarebook.book.costs import BPS_PER_UNIT, DEFAULT_COST_BPS
from tarebook.market.market import Market

WINDOW = 20
# Kyle and Obizhaeva (2016): the spread's cost goes as volatility over the cube root of "trading
# activity", which is dollar volume times volatility. These figures are their benchmark stock's.
BENCHMARK_BPS, BENCHMARK_VOLATILITY, BENCHMARK_DOLLARS = 8.21, 0.02, 40e6
MAX_COST_BPS = 500.0
# With fewer daily returns than this, a symbol is taken to be as volatile as the benchmark stock.
MIN_RETURNS = 5
_CELLS_AT_ONCE = 5_000
_KNOWN: WeakKeyDictionary[Market, "Liquidity"] = WeakKeyDictionary()


class Liquidity:
    """Tables with a row a day and a column a symbol, of which only the rows asked for are filled.

    `volume` is the median of the `WINDOW` days before, adjusted for splits, or infinite if unknown.
    """

    def __init__(self, market: Market) -> None:
        self.market = proxy(market)
        self._volume, self._cost_rate = np.zeros((2, *market.close.shape))
        self._has_volume, self._has_cost = np.zeros((2, len(market.dates)), bool)

    @classmethod
    def of(cls, market: Market) -> "Liquidity":
        """Every run on a market shares one."""
        if market not in _KNOWN:
            _KNOWN[market] = cls(market)
        return _KNOWN[market]

    def volume(self, rows: np.ndarray) -> np.ndarray:
        traded, splits = self.market.fields["volume"], self.market.split_factor
        for new in self._new(rows, self._has_volume):
            days = new[:, None] + np.arange(-WINDOW, 0)
            window = traded[days.clip(0)]
            window[days < 0] = np.nan
            if splits is not None:
                window *= splits[new, None] / splits[days.clip(0)]
            # Sorting puts NaN last, which makes this nanmedian at a tenth of its cost.
            ranked = window.transpose(0, 2, 1).copy()
            ranked.sort()
            last = np.count_nonzero(window == window, axis=1)[..., None] - 1
            low, high, top = (
                np.take_along_axis(ranked, at, 2)[..., 0]
                for at in (last // 2, (last + 1) // 2, last)
            )
            self._volume[new] = np.where(top > 0, (low + high) / 2, np.inf)
        return self._volume

    def cost_rate(self, rows: np.ndarray) -> np.ndarray:
        """The cost of a trade, as a fraction of its value."""
        market = self.market
        for new in self._new(rows, self._has_cost):
            before = (new - 1).clip(0)
            dollars = self.volume(new)[new] * market.carried[0][before]
            if market.split_factor is not None:
                dollars *= market.split_factor[before] / market.split_factor[new]
            self._cost_rate[new] = self.cost_at(new, dollars)
        return self._cost_rate

    def cost_at(self, rows: np.ndarray, dollars: np.ndarray | float) -> np.ndarray:
        """The cost rates of just these rows, if each symbol trades so many dollars a day."""
        # Row t of the running sums takes in the days before t.
        (squares, counts), first = self._running_squares, (rows - WINDOW).clip(0)
        count = counts[rows] - counts[first]
        variance = (squares[rows] - squares[first]) / np.maximum(count, 1)
        variance = np.where(count >= MIN_RETURNS, variance, BENCHMARK_VOLATILITY**2)
        illiquidity = variance / BENCHMARK_VOLATILITY**2 * BENCHMARK_DOLLARS / (dollars + 1e-9)
        bps = (BENCHMARK_BPS * np.cbrt(illiquidity)).clip(DEFAULT_COST_BPS, MAX_COST_BPS)
        return bps / BPS_PER_UNIT

    @cached_property
    def _running_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Running sums of the squared daily total returns, and of how many of them are known."""
        factor = self.market.return_factor
        level = self.market.close if factor is None else self.market.close * factor
        squares = np.zeros((len(level) + 1, level.shape[1]))
        squares[2:] = (level[1:] / level[:-1] - 1) ** 2
        counts = (squares == squares).astype(np.int32)
        counts[:2], squares[counts == 0] = 0, 0.0
        for row in range(2, len(squares)):
            squares[row] += squares[row - 1]
            counts[row] += counts[row - 1]
        return squares, counts

    def _new(self, rows: np.ndarray, done: np.ndarray) -> Iterator[np.ndarray]:
        """Those of `rows` that are not yet done, in batches that fit the processor's cache."""
        new, size = rows[~done[rows]], 1 + _CELLS_AT_ONCE // len(self.market.symbols)
        for at in range(0, len(new), size):
            yield new[at : at + size]
            done[new[at : at + size]] = True
