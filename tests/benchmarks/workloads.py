"""Workloads A to F, as tarebook and each peer would be asked to do them.

Each maker prepares its inputs and returns the call to be timed, which gives an array of answers.
"""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import tarebook as tb
from tarebook.book.ledger import DEFAULT_SEED
from tarebook.calendar import get_calendar
from tarebook.data.sample import read_sample
from tests.markets import random_walks

SKIP, LONGEST, INVESTED, COST_BPS = 21, 252, 0.99, 5
LOOKBACKS = np.linspace(42, LONGEST, 20).astype(int).tolist()
DRAWS, BLOCK, HORIZON = 1_000, 10, 21
BACKTESTS = {
    "A": (partial(read_sample, "sample"), "month", [LONGEST], [5]),
    "B": (partial(random_walks, 5_000, 500), "month", [LONGEST], [50]),
    "C": (partial(random_walks, 5_000, 500), "day", [LONGEST], [50]),
    "D": (partial(random_walks, 5_000, 100), "month", LOOKBACKS, list(range(5, 51, 5))),
}


def momentum(view, lookback, top):
    return INVESTED * tb.top(view.ret(lookback, skip=SKIP), top)


def ours(name, **options):
    prices, every, lookbacks, tops = BACKTESTS[name]
    market = tb.load(prices())
    settings = {"every": every, "cost_bps": COST_BPS, "start": market.dates[LONGEST + 1]}
    if name != "D":
        params = {"lookback": lookbacks[0], "top": tops[0]}
        return lambda: tb.backtest(momentum, market, params=params, **settings).nav.to_numpy()[
            1:, None
        ]

    def sweep():
        grid = {"lookback": lookbacks, "top": tops}
        runs = tb.sweep(momentum, market, grid=grid, **settings, **options)
        return DEFAULT_SEED * np.cumprod(1 + runs.returns.to_numpy(), axis=0)

    return sweep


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

    return prices[first:], rows - first, weights, lookbacks, tops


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
    return lambda: np.array([tb.judge(returns, benchmark).spa_p_value])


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
# order's budget, and arch draws other samples, so those two agree only roughly.
TOOLS = {
    name: {OURS: (partial(ours, name), 0), "vectorbt": (partial(vectorbt, name), 1e-9)}
    for name in BACKTESTS
}
for name in "ABC":
    TOOLS[name]["bt"] = (partial(bt, name), 1e-2)
for name in "BD":
    TOOLS[name]["vectorbt, fill days only"] = (partial(vectorbt, name, daily_nav=False), None)
TOOLS["D"]["tarebook, one core"] = (partial(ours, "D", workers=1), 1e-12)
TOOLS["E"] = {OURS: (our_verdict, 0), "arch": (arch, 0.07)}
TOOLS["F"] = {OURS: (our_rank_ic, 0), "pandas": (pandas_rank_ic, 1e-9)}
