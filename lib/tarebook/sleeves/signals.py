"""Thirty-one published price and volume signals, and the rule that trades any one of them.

docs/signals.md says how each compares with its source.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tarebook.errors import RuleError
from tarebook.market.view import MarketView
from tarebook.sleeves import weights
from tarebook.sleeves.windows import listed, window_mean

WEEK, MONTH, YEAR = 5, 21, 252
DEFAULT_FRACTION = 0.2
# Price delay regresses on this many of the market's earlier days.
DELAY_LAGS = 4


class ShortHistory(Exception):
    """A signal asked for more days than there have been."""


@dataclass(frozen=True)
class Signal:
    """Scores each symbol of a view: higher where its source looks for a higher return.

    >>> SIGNALS["low_beta"](view)
    """

    score: Callable[[MarketView], np.ndarray]
    family: str = "own"
    source: str = ""
    needs: tuple[str, ...] = ()

    @property
    def __name__(self) -> str:
        return self.score.__name__

    def __call__(self, view: MarketView) -> np.ndarray:
        """NaN for a symbol that is not listed, or has too little history."""
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = self.score(view)
        except ShortHistory:
            return np.full(len(view.symbols), np.nan)
        except RuleError as cause:
            needs = f" needs {' and '.join(self.needs)}" if self.needs else ""
            raise RuleError(f"the signal {self.__name__}{needs}; {cause}") from None
        return np.where(np.isfinite(scores) & listed(view), scores, np.nan)


SIGNALS: dict[str, Signal] = {}


def signal_named(name: str) -> Signal:
    if name not in SIGNALS:
        raise RuleError(f"There is no signal {name!r}. Choose from {', '.join(SIGNALS)}.")
    return SIGNALS[name]


def signal(
    view: MarketView, name: str | Signal, fraction: float = DEFAULT_FRACTION
) -> np.ndarray | None:
    """Hold, in equal weight, the best `fraction` of the symbols that the named signal scores."""
    if not 0 < fraction <= 1:
        raise RuleError(f"fraction is {fraction}, and must be above 0 and at most 1")
    scores = (name if isinstance(name, Signal) else signal_named(name))(view)
    scored = np.count_nonzero(~np.isnan(scores))
    return weights.top(scores, max(round(fraction * scored), 1)) if scored else None


def published(family: str, source: str, *needs: str) -> Callable[..., Signal]:
    """Add a signal to the library. `needs` names the fields that it reads, other than the close."""
    return lambda score: SIGNALS.setdefault(score.__name__, Signal(score, family, source, needs))


def window(view: MarketView, days: int, field: str = "close") -> np.ndarray:
    """Exactly `days` rows."""
    rows = view.history(days, field)
    if len(rows) < days:
        raise ShortHistory
    return rows


def daily(view: MarketView, days: int) -> np.ndarray:
    """The last `days` total returns."""
    closes = window(view, days + 1)
    return closes[1:] / closes[:-1] - 1


def mean(rows: np.ndarray) -> np.ndarray:
    return window_mean(rows, len(rows))


def centred(rows: np.ndarray) -> np.ndarray:
    return rows - mean(rows)


def spread(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(mean(centred(rows) ** 2))


def highest(rows: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(mean(rows)), np.nan, np.fmax.reduce(rows))


def market(returns: np.ndarray) -> np.ndarray:
    """The view's own symbols in equal weight, as one column. It stands in for a market index."""
    unknown = np.isnan(returns)
    total = np.where(unknown, 0, returns).sum(axis=1) if unknown.any() else returns.sum(axis=1)
    return (total / (returns.shape[1] - np.count_nonzero(unknown, axis=1)))[:, None]


def beta(returns: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return mean(centred(returns) * centred(factor)) / spread(factor) ** 2


def correlation(returns: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return beta(returns, factor) * spread(factor) / spread(returns)


def residuals(returns: np.ndarray) -> np.ndarray:
    """What a regression on the market leaves."""
    factor = market(returns)
    return centred(returns) - beta(returns, factor) * centred(factor)


@published("momentum", "Jegadeesh and Titman 1993")
def momentum_12_1(view: MarketView) -> np.ndarray:
    """The year's return, without its last month."""
    return view.ret(YEAR, skip=MONTH)


@published("momentum", "Jegadeesh and Titman 1993")
def momentum_6_1(view: MarketView) -> np.ndarray:
    """The half year's return, without its last month."""
    return view.ret(6 * MONTH, skip=MONTH)


@published("momentum", "Novy-Marx 2012")
def intermediate_momentum(view: MarketView) -> np.ndarray:
    """The return from twelve months ago to six months ago."""
    return view.ret(YEAR, skip=6 * MONTH)


@published("momentum", "Blitz, Huij and Martens 2011")
def residual_momentum(view: MarketView) -> np.ndarray:
    """Momentum in what a three-year market regression leaves, over its volatility."""
    recent = residuals(daily(view, 3 * YEAR))[-YEAR:-MONTH]
    return mean(recent) / spread(recent)


@published("momentum", "Rachev, Jasic, Stoyanov and Fabozzi 2007")
def sharpe_momentum(view: MarketView) -> np.ndarray:
    """The half year's mean daily return over its volatility."""
    returns = daily(view, 6 * MONTH)
    return mean(returns) / spread(returns)


@published("momentum", "Da, Gurun and Warachka 2014")
def steady_momentum(view: MarketView) -> np.ndarray:
    """Up days less down days in the year, without its last month: gains made in small steps."""
    return mean(np.sign(daily(view, YEAR)[:-MONTH]))


@published("momentum", "Lou, Polk and Skouras 2019", "open")
def overnight_momentum(view: MarketView) -> np.ndarray:
    """The month's overnight return. Its source finds that it recurs, but reverses by day."""
    return mean(np.log(window(view, MONTH, "open") / window(view, MONTH + 1)[:-1]))


@published("reversal", "Lehmann 1990")
def weekly_reversal(view: MarketView) -> np.ndarray:
    """The week's loss."""
    return -view.ret(WEEK)


@published("reversal", "Jegadeesh 1990")
def monthly_reversal(view: MarketView) -> np.ndarray:
    """The month's loss."""
    return -view.ret(MONTH)


@published("reversal", "Blitz, Huij, Lansdorp and Verbeek 2013")
def residual_reversal(view: MarketView) -> np.ndarray:
    """The month's loss in what a three-year market regression leaves, over its volatility."""
    left = residuals(daily(view, 3 * YEAR))
    return -mean(left[-MONTH:]) / spread(left)


@published("reversal", "De Bondt and Thaler 1985")
def long_term_reversal(view: MarketView) -> np.ndarray:
    """The loss from three years ago to one year ago."""
    return -view.ret(3 * YEAR, skip=YEAR)


@published("reversal", "Wilder 1978")
def oversold(view: MarketView) -> np.ndarray:
    """One less the 14-day relative strength index, as a fraction and with plain averages."""
    changes = np.diff(window(view, 15), axis=0)
    return mean(np.maximum(-changes, 0)) / mean(abs(changes))


@published("trend", "George and Hwang 2004")
def near_year_high(view: MarketView) -> np.ndarray:
    """The close over the year's highest close."""
    closes = window(view, YEAR)
    return closes[-1] / highest(closes)


@published("trend", "Brock, Lakonishok and LeBaron 1992")
def above_average(view: MarketView) -> np.ndarray:
    """The close over its 200-day average."""
    closes = window(view, 200)
    return closes[-1] / mean(closes)


@published("trend", "Avramov, Kaplanski and Subrahmanyam 2021")
def average_distance(view: MarketView) -> np.ndarray:
    """The 21-day average close over the 200-day average."""
    closes = window(view, 200)
    return mean(closes[-MONTH:]) / mean(closes)


@published("seasonality", "Heston and Sadka 2008")
def same_month(view: MarketView) -> np.ndarray:
    """The mean return of the coming month in each of the last three years."""
    return np.mean([view.ret(ago * YEAR, skip=ago * YEAR - MONTH) for ago in (1, 2, 3)], axis=0)


@published("volatility", "Blitz and van Vliet 2007")
def low_volatility(view: MarketView) -> np.ndarray:
    """Low volatility of the year's daily returns."""
    return -spread(daily(view, YEAR))


@published("volatility", "Ang, Hodrick, Xing and Zhang 2006")
def low_residual_volatility(view: MarketView) -> np.ndarray:
    """Low volatility of what the month's market regression leaves."""
    return -spread(residuals(daily(view, MONTH)))


@published("volatility", "Bali, Cakici and Whitelaw 2011")
def low_best_day(view: MarketView) -> np.ndarray:
    """A small best day in the month: no lottery ticket."""
    return -highest(daily(view, MONTH))


@published("volatility", "Bali, Engle and Murray 2016")
def low_skew(view: MarketView) -> np.ndarray:
    """Low skewness of the month's daily returns."""
    returns = daily(view, MONTH)
    return -mean((centred(returns) / spread(returns)) ** 3)


@published("volatility", "Atilgan, Bali, Demirtas and Gunaydin 2020")
def thin_left_tail(view: MarketView) -> np.ndarray:
    """A mild third-worst day in the year, which is about the 1% value at risk."""
    returns = daily(view, YEAR)
    return np.where(np.isnan(mean(returns)), np.nan, np.partition(returns, 2, axis=0)[2])


@published("beta", "Frazzini and Pedersen 2014")
def low_beta(view: MarketView) -> np.ndarray:
    """Low beta to the market over the year."""
    returns = daily(view, YEAR)
    return -beta(returns, market(returns))


@published("beta", "Asness, Frazzini, Gormsen and Pedersen 2020")
def low_correlation(view: MarketView) -> np.ndarray:
    """Low correlation with the market over the year."""
    returns = daily(view, YEAR)
    return -correlation(returns, market(returns))


@published("beta", "Ang, Chen and Xing 2006")
def downside_beta(view: MarketView) -> np.ndarray:
    """Beta on the year's days when the market was below its mean. Its source finds it weak."""
    returns = daily(view, YEAR)
    down = returns[centred(market(returns))[:, 0] < 0]
    return beta(down, market(down))


@published("beta", "Harvey and Siddique 2000; Ang, Chen and Xing 2006")
def low_coskewness(view: MarketView) -> np.ndarray:
    """Doing badly, beyond beta, on the year's days when the market moved most."""
    returns = daily(view, YEAR)
    left, swing = residuals(returns), centred(market(returns)) ** 2
    return -mean(left * swing) / (spread(left) * mean(swing))


@published("beta", "Hou and Moskowitz 2005")
def price_delay(view: MarketView) -> np.ndarray:
    """The share of the year's fit to the market that comes from the market's four days before."""
    returns = daily(view, YEAR + DELAY_LAGS)
    lagged = np.lib.stride_tricks.sliding_window_view(market(returns)[:, 0], DELAY_LAGS + 1)
    # The first of these unit vectors spans the same day's market, and the rest what the lags add.
    basis = np.linalg.qr(np.nan_to_num(centred(lagged[:, ::-1])))[0]
    explained = (basis.T @ np.nan_to_num(centred(returns[DELAY_LAGS:]))) ** 2
    return 1 - explained[0] / explained.sum(axis=0)


@published("liquidity", "Amihud 2002", "volume")
def illiquidity(view: MarketView) -> np.ndarray:
    """The year's mean absolute return for each dollar traded."""
    return mean(abs(daily(view, YEAR)) / _dollars(view, YEAR))


@published("liquidity", "Brennan, Chordia and Subrahmanyam 1998", "volume")
def low_dollar_volume(view: MarketView) -> np.ndarray:
    """Few dollars traded in the month before last."""
    return -np.log(mean(_dollars(view, 2 * MONTH)[:MONTH]))


@published("liquidity", "Chordia, Subrahmanyam and Anshuman 2001", "volume")
def steady_volume(view: MarketView) -> np.ndarray:
    """Little variation in three years of monthly dollar volume, for its size."""
    dollars = _dollars(view, 3 * YEAR)
    months = mean(np.hstack(np.split(dollars, 36))).reshape(36, -1)
    return -spread(months) / mean(months)


@published("liquidity", "Gervais, Kaniel and Mingelgrin 2001", "volume")
def volume_surge(view: MarketView) -> np.ndarray:
    """The week's volume over that of the nine weeks before."""
    volume = window(view, 10 * WEEK, "volume")
    return mean(volume[-WEEK:]) / mean(volume[:-WEEK])


@published("liquidity", "Amihud and Mendelson 1986; Abdi and Ranaldo 2017", "high", "low")
def wide_spread(view: MarketView) -> np.ndarray:
    """The month's bid-ask spread, estimated from where closes lie in their two days' ranges."""
    high, low, close = (np.log(window(view, MONTH + 1, name)) for name in ("high", "low", "close"))
    middle = (high + low) / 2
    return mean(2 * np.sqrt(np.maximum((close - middle)[:-1] * (close[:-1] - middle[1:]), 0)))


def _dollars(view: MarketView, days: int) -> np.ndarray:
    """Dollar volume. A day with none is unknown, as feeds write zero for missing."""
    dollars = window(view, days, "volume") * window(view, days)
    return np.where(dollars > 0, dollars, np.nan)
