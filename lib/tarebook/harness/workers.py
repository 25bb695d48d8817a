"""Run many independent tasks: here, on this machine's cores, or on a dask cluster."""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager
from threading import Thread
from time import perf_counter, sleep
from typing import Any
from uuid import uuid4

import numpy as np

from tarebook.errors import TarebookError
from tarebook.progress import progress
from tarebook.text import needs_extra
from tarebook.workspace.identity import is_library
from tarebook.workspace.version import source_hash

# Starting processes takes about a second, so less work than this is done sooner without them.
POOL_PAYS_SECONDS = 3.0
# Tasks are timed for this long first, and then sent in batches that take about as long.
BATCH_SECONDS = 0.2
CONNECT_SECONDS = 10
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
# On a worker: each job's function, shared value and items, by the job's name.
_jobs: dict[str, tuple[Callable, Any, Sequence]] = {}


def map_tasks(
    function: Callable[[Any, Any], Any],
    shared: Any,
    items: Sequence[Any],
    *,
    workers: Any = None,
    label: str = "Tasks",
    before: int = 0,
) -> Generator:
    """`function(shared, item)` for each item, in their order whoever computes them.

    `workers` is None for this machine's cores when that pays, a number of processes, a
    dask.distributed Client or a scheduler's address. `shared` is sent once to each worker.
    Progress shows under `label`, counting on from `before`.
    """
    is_count = isinstance(workers, int | np.integer) and workers >= 1
    if not (is_count or workers is None or isinstance(workers, str) or hasattr(workers, "scatter")):
        raise TarebookError(
            f"workers={workers!r} is not a count from 1, a dask Client or a scheduler's address."
        )
    return progress(_results(function, shared, items, workers), len(items), label, before)


def engine_version() -> str:
    return f"{source_hash()} on numpy {np.__version__}"


def _results(function: Callable, shared: Any, items: Sequence, workers: Any) -> Generator:
    seconds: list[float] = []
    left, spent = len(items), 0.0
    # The first task may be slow for reasons that do not recur, so it is not counted.
    while left and (workers == 1 or not seconds or (workers is None and spent < BATCH_SECONDS)):
        began = perf_counter()
        result = function(shared, items[-left])
        seconds.append(perf_counter() - began)
        left, spent = left - 1, spent + (seconds[-1] if len(seconds) > 1 else 0)
        yield result
    if not left:
        return
    rest, each = items[-left:], max(float(np.median(seconds)), 1e-6)
    job, pool = _job(function, shared, rest, workers, each * left)
    if pool is None:
        yield from (function(shared, item) for item in rest)
        return
    size, name = max(min(int(BATCH_SECONDS / each), left // 8), 1), uuid4().hex
    batches = [slice(at, at + size) for at in range(0, left, size)]
    start = _processes if isinstance(pool, int | np.integer) else _cluster
    with start(pool, name, job) as executor:
        for batch in executor.map(_run_batch, [name] * len(batches), batches):
            yield from batch


def _job(
    function: Callable, shared: Any, items: Sequence, workers: Any, seconds: float
) -> tuple[bytes, Any]:
    """What to send, and to whom. To nobody, if it is better done here."""
    if workers is None and seconds < POOL_PAYS_SECONDS:
        return b"", None
    import cloudpickle
    from loky import cpu_count

    pool = min(cpu_count(), len(items), int(seconds) + 2) if workers is None else workers
    if pool == 1:
        return b"", None
    # A worker cannot import the user's own modules, so their code travels with the job.
    own = [
        module
        for name, module in list(sys.modules.items())
        if getattr(module, "__name__", None) == name
        and name.partition(".")[0] not in {"tarebook", *cloudpickle.list_registry_pickle_by_value()}
        and str(getattr(module, "__file__", None)).endswith(".py")
        and not is_library(name)
    ]
    with ExitStack() as registered:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps((function, shared, items)), pool
        except (pickle.PicklingError, TypeError) as cause:
            if workers is None:
                return b"", None
            raise TarebookError(
                f"The rule uses something that cannot be sent to a worker ({cause}). Use workers=1."
            ) from None


@contextmanager
def _processes(count: int, name: str, job: bytes) -> Iterator[Executor]:
    # loky, unlike multiprocessing, neither forks nor runs the user's script again.
    from loky import ProcessPoolExecutor

    arguments = (name, job, os.getpid())
    pool = ProcessPoolExecutor(int(count), initializer=_start, initargs=arguments, env=ONE_THREAD)
    try:
        yield pool
    except BrokenExecutor as cause:
        raise TarebookError(
            "A worker process died, perhaps for want of memory. Run again with fewer workers."
        ) from cause
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def _cluster(client: Any, name: str, job: bytes) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker, WorkerPlugin
    except ImportError:
        raise TarebookError(needs_extra("A cluster", "cluster")) from None

    version = engine_version()

    class Job(WorkerPlugin):
        """The scheduler hands this to each worker once, even to one that joins later."""

        def setup(self, worker: Any) -> None:
            _install(name, job, version)

        def teardown(self, worker: Any) -> None:
            _forget(name)

    with ExitStack() as stack:
        if isinstance(client, str):
            try:
                client = stack.enter_context(
                    Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
                )
            except (OSError, ValueError) as cause:
                raise TarebookError(f"No dask scheduler answers at {client}: {cause}") from None
        stack.callback(client.unregister_worker_plugin, name)
        client.register_plugin(Job(), name)
        executor = client.get_executor(pure=False)
        stack.callback(executor.shutdown, wait=False)
        try:
            yield executor
        except KilledWorker as cause:
            raise TarebookError(f"A task killed every worker that took it. {cause}") from None


def _start(name: str, job: bytes, parent: int) -> None:
    def end_with_parent() -> None:
        # A parent that is killed outright, as a restarted kernel is, cannot stop its workers.
        while os.name != "posix" or os.getppid() == parent:
            sleep(1)
        os._exit(1)

    Thread(target=end_with_parent, daemon=True).start()
    _jobs[name] = pickle.loads(job)


def _install(name: str, job: bytes, version: str) -> None:
    if version != engine_version():
        raise TarebookError(
            f"A worker has tarebook {engine_version()}, and this machine {version}, so their "
            "results could differ. Install the same versions on every worker."
        )
    _jobs[name] = pickle.loads(job)


def _forget(name: str) -> None:
    _jobs.pop(name, None)


def _run_batch(name: str, batch: slice) -> list[Any]:
    if name not in _jobs:
        raise TarebookError("A worker could not load the job. Its log says why.")
    function, shared, items = _jobs[name]
    return [function(shared, item) for item in items[batch]]
