"""The ways in which one symbol is spelled."""

import re
from collections.abc import Collection, Iterable

# A ticker's earlier company is named by the ticker and its last day: "GM~2009-06-01".
FORMER = "~"


def spelling(symbol: object) -> str:
    """What two spellings of a symbol share: brk.b and BRK-B both give "BRK-B"."""
    return str(symbol).strip().upper().replace(".", "-")


def spelled_as(names: Iterable[str], symbols: Collection[str]) -> list[str]:
    """Each name as `symbols` has it. One that is not among them in any spelling stays."""
    exact, spelled = set(symbols), {spelling(symbol): symbol for symbol in symbols}
    return [name if name in exact else spelled.get(spelling(name), name) for name in names]


def with_class_mark(symbol: str, mark: str) -> str:
    """With `mark` before the share class: "." gives BRK.B. The .L of VOD.L is an exchange."""
    return re.sub(r"\.(?=[ABC]$)|-(?=[A-Z]$)", mark, symbol)


def ticker_of(symbol: str) -> str:
    return symbol.partition(FORMER)[0]
