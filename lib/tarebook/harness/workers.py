"""Run many independent tasks: here, on this machine's cores, or on a dask cluster."""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing
from time import perf_counter
from typing import Any
from uuid import uuid4

import numpy as np

from tarebook.errors import TarebookError
from tarebook.progress import progress
from tarebook.text import needs_extra
from tarebook.workspace.code.identity import is_library
from tarebook.workspace.code.version import source_hash

# Starting processes takes a second or two, so less work than this is done sooner without them.
POOL_PAYS_SECONDS = 3.0
CONNECT_SECONDS = 10
IDLE_SECONDS = 30
# On a worker: the newest job's function, shared value and items, under its name.
_job: dict[str, tuple[Callable, Any, Sequence]] = {}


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
    with closing(_results(function, shared, items, workers)) as results:
        yield from progress(results, len(items), label, before)


def engine_version() -> str:
    return f"{source_hash()} on numpy {np.__version__}"


def _results(function: Callable, shared: Any, items: Sequence, workers: Any) -> Generator:
    done, quickest = 0, np.inf
    # The quickest of a few tasks tells their pace, as the first ones also load and fill caches.
    while done < len(items) and (workers == 1 or (workers is None and done < 4)):
        began = perf_counter()
        result = function(shared, items[done])
        done, quickest = done + 1, min(quickest, perf_counter() - began)
        yield result
    rest, job = items[done:], None
    if len(rest) and (workers is not None or quickest * len(rest) > POOL_PAYS_SECONDS):
        try:
            job = _pickled((function, shared, rest))
        except (pickle.PicklingError, TypeError) as cause:
            if workers is not None:
                raise TarebookError(
                    f"The rule uses something that cannot be sent to a worker ({cause}). "
                    "Use workers=1."
                ) from None
    if job is None:
        yield from (function(shared, item) for item in rest)
    else:
        yield from _elsewhere(job, len(rest), workers)


def _pickled(job: tuple) -> np.ndarray:
    """The job pickled into an array, which joblib sends once to each worker, not with each task."""
    import cloudpickle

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
        return np.frombuffer(cloudpickle.dumps(job), np.uint8)


def _elsewhere(job: np.ndarray, count: int, workers: Any) -> Generator:
    from joblib import Parallel, delayed, parallel_config

    with ExitStack() as stack:
        if workers is None or isinstance(workers, int | np.integer):
            # Processes are used again while the folder is the same, so relative paths hold.
            options = {"initializer": os.chdir, "initargs": (os.getcwd(),)}  # noqa: PTH109
            config = parallel_config("loky", idle_worker_timeout=IDLE_SECONDS, **options)
        else:
            config = parallel_config("dask", client=_client(workers, stack), scatter=[job])
            workers = None
        stack.enter_context(config)
        name, version = uuid4().hex, engine_version()
        tasks = (delayed(_run)(name, job, version, number) for number in range(count))
        try:
            yield from Parallel(int(workers or -1), return_as="generator")(tasks)
        except BrokenExecutor as cause:
            raise TarebookError(
                "A worker process died, perhaps for want of memory. Run again with fewer workers."
            ) from cause


def _client(given: Any, stack: ExitStack) -> Any:
    if not isinstance(given, str):
        return given
    try:
        from distributed import Client

        return stack.enter_context(Client(given, timeout=CONNECT_SECONDS, set_as_default=False))
    except ImportError:
        raise TarebookError(needs_extra("A cluster", "cluster")) from None
    except (OSError, ValueError) as cause:
        raise TarebookError(f"No dask scheduler answers at {given}: {cause}") from None


def _run(name: str, job: np.ndarray, version: str, number: int) -> Any:
    if (loaded := _job.get(name)) is None:
        if version != engine_version():
            raise TarebookError(
                f"A worker has tarebook {engine_version()}, and this machine {version}, so their "
                "results could differ. Install the same versions on every worker."
            )
        _job.clear()
        loaded = _job[name] = pickle.loads(job.data)
    function, shared, items = loaded
    return function(shared, items[number])
