"""Workloads A to H, as tarebook and each peer would be asked to do them.

Each maker prepares its inputs and returns the call to be timed, which gives an array of answers.
"""

from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd

import tarebook as tb
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.calendar import get_calendar
from tarebook.data.sources import read_sample
from tests.markets import eventful, random_walks

SKIP, LONGEST, INVESTED, COST_BPS = 21, 252, 0.99, 5
LOOKBACKS = np.linspace(42, LONGEST, 20).astype(int).tolist()
DRAWS, BLOCK, HORIZON = 1_000, 10, 21
BACKTESTS = {
    "A": (partial(read_sample, "sample"), "month", [LONGEST], [5]),
    "B": (partial(random_walks, 5_000, 500), "month", [LONGEST], [50]),
    "C": (partial(random_walks, 5_000, 500), "day", [LONGEST], [50]),
    "D": (partial(random_walks, 5_000, 100), "month", LOOKBACKS, list(range(5, 51, 5))),
}
# H is C from a ready table of weights.
BACKTESTS["H"] = BACKTESTS["C"]


def momentum(view, lookback, top):
    return INVESTED * tb.top(view.ret(lookback, skip=SKIP), top)


def ours(name, **options):
    prices, every, lookbacks, tops = BACKTESTS[name]
    market = tb.load(prices(), cash_rate=0)
    settings = {"every": every, "cost_bps": COST_BPS, "start": market.dates[LONGEST + 1]}
    if name == "H":
        _, rows, weights, *_ = peer_inputs(name)
        table = pd.DataFrame(
            weights(*lookbacks, *tops), market.index[rows + LONGEST], market.symbols
        )
        return lambda: _nav(tb.backtest(table, market, **settings))
    if name != "D":
        params = {"lookback": lookbacks[0], "top": tops[0]}
        return lambda: _nav(tb.backtest(momentum, market, params=params, **settings))

    def sweep():
        grid = {"lookback": lookbacks, "top": tops}
        runs = tb.sweep(momentum, market, grid=grid, **settings, **options)
        return DEFAULT_SEED * np.cumprod(1 + runs.returns.to_numpy(), axis=0)

    return sweep


def on_real_shaped_data():
    """C with dividends, splits, gaps, bars and volume, at the default costs and cash rate."""
    market = tb.load(eventful(5_000, 500, start="2001-01-02", splits=0.0002), prices="as_traded")
    given = {"params": {"lookback": LONGEST, "top": 50}, "start": market.dates[LONGEST + 1]}
    return lambda: _nav(tb.backtest(momentum, market, every="day", **given))


def _nav(run):
    return run.nav.to_numpy()[1:, None]


def peer_inputs(name):
    """Prices from the first fill on, the rows that fill, and a function for a variant's weights."""
    prices, every, lookbacks, tops = BACKTESTS[name]
    prices = prices()
    close, first = prices.to_numpy(), LONGEST + 1
    fills = np.isin(prices.index.to_numpy("datetime64[D]"), get_calendar().rebalance_days(every))
    rows = np.union1d(first, np.flatnonzero(fills[first:]) + first)

    def weights(lookback, top):
        gains = close[rows - 1 - SKIP] / close[rows - 1 - lookback]
        picked = np.zeros_like(gains)
        np.put_along_axis(picked, np.argpartition(-gains, top)[:, :top], INVESTED / top, axis=1)
        return picked

    return prices[first:], rows - first, cache(weights) if name == "H" else weights, lookbacks, tops


def vectorbt(name, *, daily_nav=True):
    import vectorbt as vbt

    prices, rows, weights, lookbacks, tops = peer_inputs(name)
    if not daily_nav:
        prices, rows = prices.iloc[rows], np.arange(len(rows))

    def one_lookback(lookback):
        size = np.full((len(prices), prices.shape[1] * len(tops)), np.nan)
        size[rows] = np.hstack([weights(lookback, top) for top in tops])
        portfolio = vbt.Portfolio.from_orders(
            np.tile(prices.to_numpy(), len(tops)),
            size,
            size_type="targetpercent",
            cash_sharing=True,
            group_by=np.repeat(tops, prices.shape[1]),
            call_seq="auto",
            val_price=np.inf,
            fees=COST_BPS / 10_000,
            init_cash=DEFAULT_SEED,
        )
        return portfolio.value().to_numpy().reshape(len(prices), -1)

    return lambda: np.hstack([one_lookback(lookback) for lookback in lookbacks])


def polars(name):
    import polars as pl
    import polars_backtest

    prices, rows, weights, lookbacks, tops = peer_inputs(name)
    # It trades a weight on the day after its date, so it needs the day before the first fill.
    prices = BACKTESTS[name][0]()[LONGEST:]
    days, symbols = prices.shape
    dates, resample = prices.index.to_numpy("datetime64[D]"), "D"
    if BACKTESTS[name][1] == "month":
        # It decides on each month's last day, so it is given dates on which our days are those.
        month, resample = rows.searchsorted(np.arange(days)), "M"
        day = np.arange(days) - month.searchsorted(month)
        dates = (np.datetime64("2000-01") + month).astype("datetime64[D]") + day
    long = pl.DataFrame(
        {
            "date": np.repeat(dates, symbols),
            "symbol": np.tile(prices.columns.to_numpy(str), days),
            "close": prices.to_numpy().ravel(),
        }
    )
    newest = rows.searchsorted(np.arange(days), "right") - 1

    def with_weights(lookback, top):
        return long.with_columns(weight=weights(lookback, top)[newest].ravel())

    ready = with_weights(*lookbacks, *tops) if name == "H" else None

    def one(lookback, top):
        table = with_weights(lookback, top) if ready is None else ready
        costs = {"fee_ratio": COST_BPS / 10_000, "tax_ratio": 0.0}
        growth = polars_backtest.backtest(table, resample=resample, **costs)["creturn"].to_numpy()
        return DEFAULT_SEED * np.pad(growth, (days - len(growth), 0), constant_values=1)[1:]

    return lambda: np.column_stack([one(*variant) for variant in product(lookbacks, tops)])


def bt(name):
    import bt

    prices, rows, weights, lookbacks, tops = peer_inputs(name)

    def one(lookback, top):
        targets = pd.DataFrame(weights(lookback, top), prices.index[rows], prices.columns)
        steps = [bt.algos.WeighTarget(targets.where(targets > 0)), bt.algos.Rebalance()]
        test = bt.Backtest(
            bt.Strategy("momentum", steps),
            prices,
            initial_capital=DEFAULT_SEED,
            commissions=lambda quantity, price: abs(quantity) * price * COST_BPS / 10_000,
            integer_positions=False,
            progress_bar=False,
        )
        test.run()
        return test.strategy.values.to_numpy()[1:]

    return lambda: np.column_stack([one(*variant) for variant in product(lookbacks, tops)])


def trial_returns():
    rng = np.random.default_rng(0)
    days = random_walks(5_000, 1).index
    benchmark = pd.Series(rng.normal(0.0003, 0.01, len(days)), days)
    active = rng.normal(0, 0.005, (len(days), 200))
    return pd.DataFrame(active, days).add(benchmark, axis=0), benchmark


def our_verdict():
    returns, benchmark = trial_returns()
    return lambda: np.array([tb.judge(returns, benchmark, draws=DRAWS).spa_p_value])


def arch():
    from arch.bootstrap import MCS, SPA, StepM

    returns, benchmark = trial_returns()
    draws = {"reps": DRAWS, "block_size": BLOCK, "seed": 0}

    def all_three():
        tests = [kind(-benchmark, -returns, **draws) for kind in (SPA, StepM)]
        for test in (*tests, MCS(-returns, 0.05, method="R", **draws)):
            test.compute()
        return np.array([tests[0].pvalues["consistent"]])

    return all_three


def signal_tables():
    prices, rng = random_walks(2_500, 500), np.random.default_rng(1)
    forward = prices.shift(-HORIZON) / prices - 1
    lags = rng.permutation(np.arange(5, 250))[:31]
    return {f"lag {lag}": prices / prices.shift(lag) - 1 for lag in lags}, forward


def our_rank_ic():
    signals, forward = signal_tables()
    return lambda: tb.rank_ic(signals, forward).reindex(forward.index).to_numpy()


def pandas_rank_ic():
    signals, forward = signal_tables()

    def rank_then_correlate():
        ranked = forward.rank(axis=1)
        return np.column_stack(
            [one.rank(axis=1).corrwith(ranked, axis=1) for one in signals.values()]
        )

    return rank_then_correlate


OURS = "tarebook"
# Each workload's tools, as (maker, the gap allowed from our answer). bt takes fees out of each
# order's budget, polars-backtest has fee conventions of its own, and arch draws
# other samples, so those three agree only roughly.
TOOLS = {
    name: {OURS: (partial(ours, name), 0), "vectorbt": (partial(vectorbt, name), 1e-9)}
    for name in BACKTESTS
}
for name in BACKTESTS:
    TOOLS[name]["polars-backtest"] = (partial(polars, name), 1e-2)
for name in "ABC":
    TOOLS[name]["bt"] = (partial(bt, name), 1e-2)
for name in "BD":
    TOOLS[name]["vectorbt, fill days only"] = (partial(vectorbt, name, daily_nav=False), None)
TOOLS["D"]["tarebook, one core"] = (partial(ours, "D", workers=1), 1e-12)
TOOLS["G"] = {OURS: (on_real_shaped_data, 0)}
TOOLS["E"] = {OURS: (our_verdict, 0), "arch": (arch, 0.1)}
TOOLS["F"] = {OURS: (our_rank_ic, 0), "pandas": (pandas_rank_ic, 1e-9)}
