"""The ways in which one symbol is spelled."""

import re

# A ticker's earlier company is named by the ticker and its last day: "GM~2009-06-01".
FORMER = "~"


def spelling(symbol: object) -> str:
    """What two spellings of a symbol share: brk.b and BRK-B both give "BRK-B"."""
    return str(symbol).strip().upper().replace(".", "-")


def with_class_mark(symbol: str, mark: str) -> str:
    """With `mark` before the share class: "." gives BRK.B. The .L of VOD.L is an exchange."""
    return re.sub(r"\.(?=[ABC]$)|-(?=[A-Z]$)", mark, symbol)


def ticker_of(symbol: str) -> str:
    return symbol.partition(FORMER)[0]
