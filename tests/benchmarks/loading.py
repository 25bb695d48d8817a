"""CPU seconds to load and check made-up prices: `python -m tests.benchmarks.loading`."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tarebook.data.load import load
from tests.markets import eventful, random_walks, trading_days


def report(label, source, repeats=3):
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        load(source)
        seconds.append(time.process_time() - began)
    print(f"{label}: first {seconds[0]:.2f} s, best {min(seconds):.2f} s")


def main():
    days = trading_days(10_000, "1980-01-02")
    report("The sample", "sample")
    closes = np.random.default_rng(0).normal(0, 0.01, (len(days), 5000))
    np.exp(np.cumsum(closes, axis=0, out=closes), out=closes)
    report("5,000 x 10,000 closes, DataFrame", pd.DataFrame(closes, days, copy=False), 1)
    print(f"Peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
    del closes
    table = eventful(5040, 500, start="2001-01-02", gaps=False).drop(columns="nav")
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(parquet := Path(folder) / "prices.parquet")
        report("500 x 5,040 with OHLCV and actions, Parquet", parquet)
        table.round(dict.fromkeys(table.columns[2:], 4)).to_csv(
            text := parquet.with_suffix(".csv"), index=False
        )
        report("The same, CSV", text, 1)
        random_walks(5040, 5000).round(4).to_csv(text)
        report("5,000 x 5,040 closes, wide CSV", text, 1)


if __name__ == "__main__":
    main()
