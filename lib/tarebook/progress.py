"""Say how far long work has got, on standard error. Quick work says nothing."""

from collections.abc import Iterable
from typing import TypeVar

QUIET_SECONDS = 2.0

Item = TypeVar("Item")


def progress(items: Iterable[Item], total: int, label: str, before: int = 0) -> Iterable[Item]:
    """The `total` items, shown as following `before` others that are already done."""
    from tqdm import tqdm

    return tqdm(
        items,
        label,
        before + total,
        initial=before,
        delay=QUIET_SECONDS,
        mininterval=QUIET_SECONDS / 2,
        leave=False,
        bar_format="{desc}: {n:,} of {total:,}, {remaining} left",
    )
