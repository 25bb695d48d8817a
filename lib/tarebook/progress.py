"""Say how far long work has got. Quick work says nothing."""

import sys
from collections.abc import Callable, Generator, Iterable
from time import monotonic
from typing import TypeVar

QUIET_SECONDS = 2.0
SCREEN_SECONDS = 0.5
# A log keeps every line, so it gets fewer.
LOG_SECONDS = 10.0

Item = TypeVar("Item")


def progress(
    items: Iterable[Item], total: int, label: str, before: int = 0
) -> Generator[Item, None, None]:
    """The `total` items, shown as following `before` others that are already done."""
    show, pause = _display()
    began = monotonic()
    due, shown = began + QUIET_SECONDS, False
    try:
        for done, item in enumerate(items, 1):
            if (now := monotonic()) >= due:
                line = f"{label}: {before + done:,} of {before + total:,}"
                # Early on, the cost of starting would swamp an estimate.
                if done > total / 5:
                    line += f", about {(now - began) * (total - done) / done:,.0f} s left"
                show(line)
                due, shown = now + pause, True
            yield item
    finally:
        if isinstance(items, Generator):
            items.close()
        if shown:
            show("")


def _display() -> tuple[Callable[[str], object], float]:
    """How to replace the line on show, and the seconds between lines."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        from IPython.display import display

        # Empty before and after, so that a notebook's saved output does not depend on speed.
        line = display({"text/plain": ""}, raw=True, display_id=True)
        return lambda text: line.update({"text/plain": text}, raw=True), SCREEN_SECONDS
    if sys.stderr.isatty():
        return lambda text: print(f"\r{text:<70}\r", end="", file=sys.stderr), SCREEN_SECONDS
    return lambda text: text and print(text, file=sys.stderr), LOG_SECONDS
