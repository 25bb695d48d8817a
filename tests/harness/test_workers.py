import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from textwrap import dedent

import pytest
from distributed import Client, LocalCluster

import tarebook as tb
from tarebook import progress
from tarebook.errors import RuleError, TarebookError
from tarebook.harness import workers
from tarebook.harness.workers import map_tasks
from tarebook.workspace.trials import current_ledger
from tests.markets import eventful, random_walks

# The full run is TAREBOOK_SOAK_VARIANTS=10000.
VARIANTS = int(os.environ.get("TAREBOOK_SOAK_VARIANTS", "120"))


def momentum(view, lookback, top):
    return tb.top(view.ret(lookback), top)


class Arrival:
    """Leaves a line in a file each time that it is unpickled."""

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        with Path(state["log"]).open("a") as file:
            print(os.getpid(), file=file)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes, on loopback."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    folder = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(n_workers=2, local_directory=folder, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def test_processes_give_the_serial_result_and_get_the_shared_value_once(tmp_path):
    market, grid = tb.load(eventful()), {"lookback": [5, 10, 20], "top": [1, 2, 3]}
    log = Arrival(str(tmp_path / "log"))

    def rule(view, lookback, top, log=log):
        return momentum(view, lookback, top)

    serial, pooled = (tb.sweep(rule, market, grid, workers=count) for count in (1, 2))
    assert pooled.returns.equals(serial.returns)
    assert pooled.table.equals(serial.table)
    arrivals = (tmp_path / "log").read_text().split()
    assert 1 <= len(arrivals) == len(set(arrivals)) <= 2


def test_a_script_needs_no_main_guard_and_its_helpers_travel(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "helpers.py").write_text("def double(x):\n    return 2 * x\n")
    script = """
        import os, sys
        from tarebook.harness.workers import map_tasks
        print("started")
        sys.path.append("lib"); import helpers; sys.path.pop()
        task = lambda k, x: (helpers.double(x) + k, os.getpid())
        done = list(map_tasks(task, 1, range(4), workers=2))
        print([value for value, _ in done], done[-1][1] != os.getpid())
    """
    (tmp_path / "script.py").write_text(dedent(script))
    output = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert output == "started\n[1, 3, 5, 7] True\n"


def test_cores_are_used_only_when_they_pay(monkeypatch):
    def where(_, seconds):
        time.sleep(seconds)
        return os.getpid()

    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 2)
    assert set(map_tasks(where, None, [0.01] * 6)) == {os.getpid()}
    monkeypatch.setattr(workers, "POOL_PAYS_SECONDS", 0.015)
    assert list(map_tasks(where, None, [0.01] * 6))[-1] != os.getpid()
    assert set(map_tasks(where, threading.Lock(), [0.01] * 6)) == {os.getpid()}
    with pytest.raises(TarebookError, match="cannot be sent to a worker"):
        list(map_tasks(where, threading.Lock(), [0, 0], workers=2))


def test_workers_that_are_used_again_are_in_the_current_folder(tmp_path, monkeypatch):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert set(map_tasks(lambda *_: Path.cwd().name, None, [0, 1], workers=2)) == {name}


def test_a_dead_process_is_one_clear_error():
    with pytest.raises(TarebookError, match="worker process died"):
        list(map_tasks(lambda _, x: x and os._exit(1), None, [0, 1], workers=2))


@pytest.mark.parametrize("count", [0, -1, 1.5, ["a"]])
def test_a_bad_count_is_refused(count):
    with pytest.raises(TarebookError, match="not a count from 1"):
        list(map_tasks(max, 0, [1], workers=count))


def test_a_scheduler_that_does_not_answer_is_one_clear_error(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(TarebookError, match="No dask scheduler answers"):
            list(map_tasks(max, 0, [1, 2], workers=address))


def test_a_cluster_gets_the_shared_value_once_a_worker(cluster, tmp_path):
    log = Arrival(str(tmp_path / "log"))
    squares = map_tasks(lambda _, x: x * x, log, range(40), workers=cluster.scheduler.address)
    assert list(squares) == [x * x for x in range(40)]
    arrivals = list(map(int, (tmp_path / "log").read_text().split()))
    assert len(arrivals) == len(set(arrivals)) > 0
    assert set(arrivals) <= set(cluster.run(os.getpid).values())


def test_a_rules_error_comes_back_from_a_cluster(cluster):
    with pytest.raises(RuleError, match="With lookback=5, top=0"):
        grid = {"lookback": [5], "top": [1, 2, 0]}
        tb.sweep(momentum, tb.load(random_walks(50, 3)), grid, start="2001-02-01", workers=cluster)


def test_a_worker_with_another_version_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(workers, "engine_version", lambda: "another")
    with pytest.raises(TarebookError, match="same versions on every worker"):
        list(map_tasks(max, 0, [1, 2], workers=cluster))


def test_killing_a_worker_midway_changes_nothing(cluster, workspace, tmp_path, monkeypatch):
    market = tb.load(random_walks(750, 20))
    grid = {"lookback": range(2, 2 + VARIANTS // 20), "top": range(1, 21)}
    victim, marker, fatal = (
        min(cluster.run(os.getpid).values()),
        str(tmp_path / "killed"),
        VARIANTS // 40,
    )

    def rule(view, lookback, top):
        if os.getpid() == victim and lookback >= fatal:
            Path(marker).touch()
            os.kill(victim, signal.SIGKILL)
        return momentum(view, lookback, top)

    spread = tb.sweep(rule, market, grid, workers=cluster)
    assert Path(marker).exists()
    recorded = [(x["params"]["lookback"], x["params"]["top"]) for x in current_ledger().listing()]
    assert len(recorded) == len(set(recorded)) == VARIANTS
    monkeypatch.chdir(tmp_path)
    assert spread.returns.equals(tb.sweep(rule, market, grid, workers=1).returns)


def test_long_work_shows_progress_and_quick_work_does_not(capsys, monkeypatch):
    list(map_tasks(max, 0, range(3), label="Worlds"))
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    list(map_tasks(max, 0, range(3), label="Worlds"))
    printed = capsys.readouterr()
    assert (printed.out, "Worlds: 3 of 3" in printed.err) == ("", True)
