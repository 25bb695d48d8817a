"""A progress bar on standard error, where someone is watching."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, force_jupyter=False)
    hidden = not sys.stderr.isatty()
    return progress.track(items, label, total, console=console, transient=True, disable=hidden)
