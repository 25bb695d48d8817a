"""Time a large sweep serially and on two loopback workers, then kill one of them midway.

python -m tests.benchmarks.cluster [VARIANTS]
"""

import os
import signal
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import perf_counter, sleep

from distributed import Client, LocalCluster

import tarebook as tb
from tarebook.workspace.folders import FOLDERS
from tarebook.workspace.trials import current_ledger
from tests.markets import random_walks

EMPTY_TASKS = 2_000


def momentum(view, lookback, top):
    return tb.top(view.ret(lookback, 21), top)


@contextmanager
def new_workspace():
    with TemporaryDirectory() as folder, chdir(folder):
        for name in FOLDERS:
            Path(name).mkdir()
        yield


def timed(label, work):
    began = perf_counter()
    result = work()
    seconds = perf_counter() - began
    print(f"{label}: {seconds:.2f} s", flush=True)
    return result, seconds


def kill_at(process, ledger, size):
    while not ledger.exists() or ledger.stat().st_size < size:
        sleep(0.1)
    os.kill(process, signal.SIGKILL)


def main(variants):
    market = tb.load(random_walks(5_000, 100))
    grid = {"lookback": range(42, 42 + variants // 50), "top": range(1, 51)}

    def sweep(label, workers):
        runs, seconds = timed(label, lambda: tb.sweep(momentum, market, grid, workers=workers))
        listed, _ = timed("  listing the ledger", current_ledger().listing)
        assert len({str(trial["params"]) for trial in listed}) == len(listed) == variants
        return runs.returns, seconds

    with new_workspace():
        serial, alone = sweep("One process", 1)
        run, _ = timed("  one more backtest", lambda: tb.backtest("momentum", market))
        verdict, _ = timed("  its verdict", lambda: tb.judge(run))
        size = current_ledger().path.stat().st_size
        print(f"  {verdict.trials:,} trials in {size / 1e6:.0f} MB")
    with new_workspace():
        returns, seconds = sweep("This machine's cores", None)
        assert returns.equals(serial)
        print(f"  speed-up {alone / seconds:.2f}")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **loopback) as cluster, Client(cluster) as client:
        executor = client.get_executor(pure=False)
        _, empty = timed("Empty tasks", lambda: list(executor.map(abs, range(EMPTY_TASKS))))
        print(f"  {empty / EMPTY_TASKS * 1000:.2f} ms a task")
        with new_workspace():
            returns, seconds = sweep("Two workers", client)
            assert returns.equals(serial)
            print(f"  speed-up {alone / seconds:.2f}")
        victim = min(client.run(os.getpid).values())
        with new_workspace():
            halfway = (victim, current_ledger().path, size / 2)
            Thread(target=kill_at, args=halfway, daemon=True).start()
            returns, seconds = sweep("Two workers, one killed midway", cluster.scheduler_address)
            assert victim not in client.run(os.getpid).values()
            assert returns.equals(serial)
            print(f"  speed-up {alone / seconds:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
