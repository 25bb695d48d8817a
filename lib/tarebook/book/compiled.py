"""Run the driver as machine code once a process has done enough work for that to pay.

The same functions run either way, and give the same bits. Loading numba takes half a second, which
a small backtest or a forward day would never earn back.
"""

import inspect
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any, TypeVar

# Days times symbols. Plain Python gets through this many in about a tenth of a second.
CELLS_BEFORE_COMPILING = 500_000

Function = TypeVar("Function", bound=Callable)
_compilable: list[Callable] = []
_cells_run = 0


def compilable(function: Function) -> Function:
    """Mark a function as written in the part of Python that numba takes: numbers and loops."""
    _compilable.append(function)
    return function


def is_worth_compiling(cells: int) -> bool:
    global _cells_run
    _cells_run += cells
    return _cells_run > CELLS_BEFORE_COMPILING


@cache
def compiled(function: Callable) -> Callable:
    """Compiled once on a machine, and then loaded from numba's cache."""
    from numba import njit
    from numba.extending import register_jitable

    for each in _compilable:
        register_jitable(error_model="numpy")(each)
    modules = dict.fromkeys(inspect.getmodule(each) for each in _compilable)
    source = "".join(sorted(inspect.getsource(module) for module in modules if module))
    version = sha256(source.encode()).hexdigest()

    def entry(*arguments: Any) -> Any:
        # numba's cache notices an edit to this file or to this closure, but not to the others.
        version  # noqa: B018
        return function(*arguments)

    return njit(cache=True, error_model="numpy")(entry)
