"""Time `tb.load` on a snapshot, and weigh a run of daily pulls. Prices are simulated.

Run from the repository: python -m tests.benchmarks.snapshots
"""

import os
import tempfile
import time

import numpy as np
import pandas as pd

import tarebook as tb
from tarebook.data.yahoo.snapshots import MAX_DEPTH, VALUES, FetchStatus, Snapshots, Stored
from tarebook.workspace.folders import here
from tests.markets import random_walks

DAYS = 20 * 252
REPEATS = 5


def simulated(symbols):
    """Bars in 32-bit precision, as Yahoo sends them, with a dividend each quarter."""
    rng = np.random.default_rng(0)
    tables = {}
    for symbol, close in random_walks(DAYS, symbols).items():
        opened = close * np.exp(rng.normal(0, 0.004, DAYS))
        columns = {
            "open": opened,
            "high": np.maximum(opened, close) * (1 + rng.random(DAYS) / 100),
            "low": np.minimum(opened, close) * (1 - rng.random(DAYS) / 100),
            "close": close,
            "volume": rng.integers(100_000, 9_000_000, DAYS),
            "dividend": close * 0.004 * (np.arange(DAYS) % 63 == 62),
            "capital_gain": 0,
            "split": 0,
        }
        tables[symbol] = pd.DataFrame(columns).reindex(columns=VALUES).astype("f4").astype(float)
    return tables


def timed(label, work):
    runs = []
    for _ in range(REPEATS):
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        runs.append((time.process_time() - cpu, time.perf_counter() - wall))
    cpu, wall = np.median(runs, axis=0)
    print(f"  {label}: {cpu:.3f} s CPU, {wall:.3f} s wall")


def measure(symbols):
    tables, stored, names = simulated(symbols), {}, []
    snapshots = Snapshots(here())
    for days in range(DAYS - MAX_DEPTH, DAYS + 1):
        histories = {symbol: Stored(bars[:days], FetchStatus()) for symbol, bars in tables.items()}
        names.append(snapshots.put(histories, stored, {}))
        stored = {key: history._replace(snapshot=names[-1]) for key, history in histories.items()}
    first, last = (snapshots.path(name).stat().st_size for name in (names[0], names[-1]))
    print(f"{symbols} symbols: {first / 1e6:.1f} MB in full, {last / 1e3:.0f} kB for a later day")
    timed("read, written in full", lambda: snapshots.read(names[0]))
    timed("tb.load, written in full", lambda: tb.load(names[0]))
    timed("tb.load, longest chain", lambda: tb.load(names[-1]))
    timed("tb.load, 4 of its symbols", lambda: tb.load(names[-1], symbols=list(tables)[:4]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["TAREBOOK_HOME"] = home
        measure(40)
        measure(500)
