"""The engine beyond the peers' workloads: `python -m tests.benchmarks.engine`.

Each case runs in a process of its own, for its peak memory. Times are CPU seconds. The first
call also derives what a market then keeps: its carried marks and its adjustment factors.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from time import process_time

import pandas as pd

import tarebook as tb
from tests.benchmarks.workloads import momentum
from tests.markets import eventful, random_walks

PARAMS = {"lookback": 252, "top": 50}
LIMITS = {"max_position": 0.019, "max_turnover": 0.2, "min_cash": 0.02, "max_drawdown": 0.2}


def as_mapping(view, **params):
    weights = momentum(view, **params)
    return {view.symbols[column]: weights[column] for column in weights.nonzero()[0]}


def as_orders(view, **params):
    return [tb.Order(symbol, 0.01) for symbol in as_mapping(view, **params)]


def backtest(market, rule=momentum, **settings):
    return lambda: tb.backtest(rule, market, params=PARAMS, **settings).nav


def clean(days=5_000, symbols=500, **options):
    return backtest(tb.load(random_walks(days, symbols, start="1985-01-02")), **options)


def messy(columns, **options):
    table = eventful(5_000, 500, start="2001-01-02", splits=0.0002)
    return backtest(tb.load(table[["date", "symbol", *columns]], prices="as_traded"), **options)


def recharge():
    run = tb.backtest(momentum, tb.load(random_walks(5_000, 500)), params=PARAMS, every="day")
    return lambda: replace(run).recharge(range(20))


def grid(call, variants):
    market, grid = tb.load(random_walks(5_000, 100)), {"lookback": range(42, 42 + variants)}
    return lambda: call(momentum, market, grid=grid, params={"top": 10}, workers=1)


ACTIONS = ["close", "dividend", "split"]
CASES = {
    "500 x 5,000, monthly": clean,
    "  with dividends, splits and gaps": partial(messy, ACTIONS),
    "  and with bars and volume": partial(messy, [*ACTIONS, "open", "high", "low", "volume"]),
    "500 x 5,000, daily": partial(clean, every="day"),
    "  with dividends, splits and gaps ": partial(messy, ACTIONS, every="day"),
    "  and with bars and volume ": partial(
        messy, [*ACTIONS, "open", "high", "low", "volume"], every="day"
    ),
    "  with four limits": partial(clean, every="day", limits=LIMITS),
    "  a rule that returns a mapping": partial(clean, every="day", rule=as_mapping),
    "  a rule that returns 50 orders": partial(clean, every="day", rule=as_orders),
    "  recharged at 20 costs": recharge,
    "500 x 1,000, daily": partial(clean, 1_000, 500, every="day"),
    "500 x 10,000, daily": partial(clean, 10_000, 500, every="day"),
    "5,000 x 10,000, daily": partial(clean, 10_000, 5_000, every="day"),
    "Sweep of 20 variants, 100 x 5,000": partial(grid, tb.sweep, 20),
    "Sweep of 200": partial(grid, tb.sweep, 200),
    "Walk-forward over 200": partial(grid, tb.walk_forward, 200),
}


def measure(name):
    call, seconds = CASES[name](), []
    for _ in range(3):
        started = process_time()
        call()
        seconds.append(process_time() - started)
    return (
        name,
        seconds[0],
        min(seconds),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10,
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        table = pd.DataFrame(pool.map(measure, CASES), columns=["Case", "First", "Best", "Peak MB"])
    print(table.to_markdown(index=False, floatfmt=("", ".3f", ".3f", ".0f")))
