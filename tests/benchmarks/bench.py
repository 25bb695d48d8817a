"""`make bench`: time each workload in a process a tool, and check that the answers agree."""

import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from tests.benchmarks.workloads import OURS, TOOLS

MOST_REPEATS, ENOUGH_SECONDS = 9, 5


def measure(workload, tool, path):
    """The best of several calls; the first of them warms a tool up."""
    call, seconds = TOOLS[workload][tool][0](), []
    while len(seconds) < 2 or (len(seconds) < MOST_REPEATS and sum(seconds) < ENOUGH_SECONDS):
        started = perf_counter()
        answer = call()
        seconds.append(perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    Path(path).write_bytes(pickle.dumps((min(seconds), megabytes, answer)))


def in_new_process(code, folder):
    """Seconds to run `code`, outside any workspace so that no trial is recorded."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    started = perf_counter()
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True)
    return perf_counter() - started


def gap(ours, theirs):
    """The largest difference: relative for NAV, absolute for correlations and p-values."""
    if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
        return np.inf
    return np.nanmax(abs(theirs - ours) / np.maximum(abs(ours), 1))


def compare(workload, folder):
    for tool, (_, allowed) in TOOLS[workload].items():
        print(f"{workload}: {tool}", file=sys.stderr)
        call = f"from tests.benchmarks.bench import measure; measure({workload!r}, {tool!r}, 'out')"
        in_new_process(call, folder)
        seconds, megabytes, answer = pickle.loads(Path(folder, "out").read_bytes())
        if tool == OURS:
            our_seconds, our_answer = seconds, answer
        apart = gap(our_answer, answer) if allowed else np.nan
        if allowed and not apart <= allowed:
            sys.exit(f"{workload}: {tool} is {apart:.1e} from our answer; {allowed} is allowed.")
        yield workload, tool, seconds, seconds / our_seconds, megabytes, apart


def start_up(folder):
    for tool in (OURS, "polars-backtest", "vectorbt"):
        call = f"from tests.benchmarks.workloads import TOOLS; TOOLS['A'][{tool!r}][0]()()"
        seconds = min(in_new_process(call, folder) for _ in range(5))
        if tool == OURS:
            our_seconds = seconds
        yield "new process to A", tool, seconds, seconds / our_seconds, np.nan, np.nan


def main(workloads):
    with TemporaryDirectory() as folder:
        # Not here, as a child's peak memory is never less than its parent's was.
        in_new_process("from tarebook.harness import machine_code as m; m.compile_now()", folder)
        rows = [row for workload in workloads for row in compare(workload, folder)]
        rows += start_up(folder) if "A" in workloads else []
    columns = ["Workload", "Tool", "Seconds", "Times ours", "Peak MB", "Gap from our answer"]
    table = pd.DataFrame(rows, columns=columns)
    formats = ("", "", ".4f", ".1f", ".0f", ".0e")
    print(table.to_markdown(index=False, floatfmt=formats).replace("nan", "   "))


if __name__ == "__main__":
    main(sys.argv[1:] or sorted(TOOLS))
