"""The driver as machine code, for processes that do enough work for that to pay.

Compiling takes some seconds, once on a machine. Another process does it, so that nobody waits:
until it is done, the driver runs as Python.
"""

import inspect
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from tarebook.book import COMPILABLE, driver

# Days times symbols. Python gets through this many in the time that loading numba takes.
CELLS_BEFORE_LOADING = 400_000
_cells_run = 0


def compiled_driver(cells: int) -> Callable | None:
    """What to run so many more cells with: the compiled loop, or None for Python's."""
    global _cells_run
    _cells_run += cells
    if _cells_run <= CELLS_BEFORE_LOADING:
        return None
    loop, ready = _loop()
    if loop.overloads or ready.exists():
        return loop
    _compile_elsewhere()
    return None


def compile_now() -> None:
    """Compile unless that has been done, by holding an empty book for a day."""
    from filelock import FileLock

    from tarebook.book.ledger import Book
    from tarebook.book.settings import Settings
    from tarebook.calendar import Calendar
    from tarebook.harness.tape import Tape
    from tarebook.market.market import Market

    loop, ready = _loop()
    dates = np.zeros(1, "datetime64[D]")
    market = Market(dates, ("A",), {"close": np.ones((1, 1))}, Calendar.from_dates(dates))
    tape = Tape(market, Settings())
    with FileLock(ready.with_suffix(".lock")):
        driver.advance(Book.seeded(1, 1), tape.days(0, 1), {}, tape.terms, compiled=loop)
        ready.touch()


@cache
def _compile_elsewhere() -> subprocess.Popen:
    command, quiet = [sys.executable, "-m", __name__], subprocess.DEVNULL
    # In a session of its own, or Jupyter would end it with a short-lived kernel.
    return subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True)


@cache
def _loop() -> tuple[Any, Path]:
    """numba's lazy form of the driver's loop, and the file that says its cache is filled."""
    import numba
    from numba.extending import register_jitable

    options: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    for function in COMPILABLE:
        register_jitable(**options, forceinline=True)(function)
    files = {inspect.getfile(function) for function in (*COMPILABLE, compiled_driver)}
    sources = [Path(file).read_text("utf-8") for file in sorted(files)]
    version = sha256(repr((sources, numba.__version__, sys.version)).encode()).hexdigest()[:16]

    def loop(
        book: Any, days: Any, decided: Any, terms: Any, daily: Any, log: Any, scratch: Any, row: int
    ) -> int:
        return driver.drive(book, days, decided, terms, daily, log, scratch, row, None)

    # numba names its cache after the function. It would miss a change in another file, and fail on
    # an earlier version's cache that names a class which is gone.
    loop.__qualname__ = f"driver_{version}"
    lazy = numba.njit(cache=True, **options)(loop)
    return lazy, Path(lazy.stats.cache_path) / f"driver-{version}.ready"


if __name__ == "__main__":
    from tarebook.harness import machine_code

    machine_code.compile_now()
