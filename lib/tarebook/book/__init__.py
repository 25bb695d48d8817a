"""The one driver and its step: mark, propose and settle. No files, network or clock.

Its inner functions are plain loops over arrays, so that the same source runs as Python or, for
large backtests, as machine code. Both give the same bits. They make no arrays, and work in a
`Scratch` instead: counting references to arrays would take half of the machine code's time.
"""

from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable)
COMPILABLE: list[Callable] = []


def compilable(function: Function) -> Function:
    """Mark a function as written in the part of Python that numba compiles."""
    COMPILABLE.append(function)
    return function
