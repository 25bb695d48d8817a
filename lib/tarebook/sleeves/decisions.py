"""Check what a rule returned, and put it in the form that the driver takes."""

from collections.abc import Mapping, Sequence
from enum import Enum
from math import isfinite, nan
from typing import Any

import numpy as np
import pandas as pd

from tarebook.book.orders import DUST, Order, Requests
from tarebook.book.terms import Bounds
from tarebook.errors import RuleError
from tarebook.text import nearest

# An optimiser's weights may total this far above 1, or lie this far below 0, by rounding alone.
TOTAL_ROUNDING, WEIGHT_ROUNDING = 5e-4, 1e-5


class _Keep(Enum):
    """As a mapping's value: do not trade this holding.

    >>> def rule(view):
    ...     return {"KO": tb.KEEP, "PEP": 0.2}
    """

    KEEP = "KEEP"

    def __repr__(self) -> str:
        return "tb.KEEP"


KEEP = _Keep.KEEP


def read_answer(answer: Any, columns: Mapping[str, int]) -> tuple[np.ndarray | Requests, list[int]]:
    """A rule's orders or its weights, which are yet to be checked, and the columns that it keeps.

    Errors are worded to follow "The rule NAME".
    """
    answer = [answer] if isinstance(answer, Order) else answer
    try:
        if isinstance(answer, list | tuple) and all(isinstance(x, Order) for x in answer):
            return _read_orders(answer, columns), []
        weights, kept = _as_array(answer, columns)
    except KeyError as unknown:
        hint = nearest(unknown.args[0], columns)
        raise RuleError(f"named the unknown symbol {unknown}{hint}") from None
    except RuleError:
        raise
    except (TypeError, ValueError):
        hint = ". Put @tb.vectorized above a rule that makes a table of them"
        raise RuleError(
            f"returned a {type(answer).__name__} that is not numeric weights, a list of "
            f"tb.Order or None{hint if isinstance(answer, pd.DataFrame) else ''}"
        ) from None
    if weights.shape != (len(columns),):
        raise RuleError(f"returned weights of shape {weights.shape} for {len(columns)} symbols")
    return weights, kept


def doubtful(table: np.ndarray) -> list[int]:
    """The rows of weights that are not plainly long and unlevered. Nearly always there is none."""
    totals = np.einsum("ij->i", table)
    # argmin finds NaN too, in a fraction of the time that min takes on one row.
    if table.item(table.argmin()) >= 0 and totals[totals.argmax()] <= 1 + DUST:
        return []
    return np.flatnonzero(~(table.min(axis=1) >= 0) | (totals > 1 + DUST)).tolist()


def within_rounding(weights: np.ndarray, symbols: Sequence[str], limits: Bounds) -> np.ndarray:
    """Weights with rounding errors put right. Anything more that no limit allows is an error.

    Where a limit allows shorts or leverage, it is for the gate to hold the book to it.
    """
    if not np.isfinite(weights).all():
        at = np.isfinite(weights).argmin()
        fault = "a NaN" if np.isnan(weights[at]) else "an infinite"
        raise RuleError(f"returned {fault} weight for {symbols[at]}. Use 0 to hold none of it")
    if not limits.max_short:
        if weights.min() < -WEIGHT_ROUNDING:
            raise RuleError(
                f"returned the negative weight ({weights.min():g}) for "
                f"{symbols[int(weights.argmin())]}. "
                "Books are long only, unless limits allow shorts, "
                'as in limits={"max_short": 1, "max_gross": 2}'
            )
        weights = np.maximum(weights, 0)
    total, most = abs(weights).sum(), max(limits.max_gross, 1)
    if most < total <= most * (1 + TOTAL_ROUNDING):
        return weights * (most / total)
    if most == 1 < total:
        sides = ", long and short" if weights.min() < 0 else ""
        raise RuleError(
            f"returned weights that total {total:.8g}{sides}, "
            'above 1. Books are unlevered, unless limits={"max_gross": ...} allows more'
        )
    return weights


def _as_array(answer: Any, columns: Mapping[str, int]) -> tuple[np.ndarray, list[int]]:
    """Weights in symbol order, and the columns to keep as they are."""
    # A Series that was never given labels is an array.
    if isinstance(answer, pd.Series) and not answer.index.equals(pd.RangeIndex(len(columns))):
        if not answer.index.is_unique:
            raise RuleError(f"named {answer.index[answer.index.duplicated()][0]} twice")
        answer = dict(zip(answer.index.tolist(), answer.tolist(), strict=True))
    if isinstance(answer, pd.DataFrame):
        raise TypeError
    if not isinstance(answer, Mapping):
        return np.ma.filled(np.asanyarray(answer, float), nan), []
    weights = np.zeros(len(columns))
    weights[[columns[symbol] for symbol in answer]] = [
        0.0 if value is KEEP else value for value in answer.values()
    ]
    return weights, [columns[symbol] for symbol, value in answer.items() if value is KEEP]


def _read_orders(orders: Sequence[Order], columns: Mapping[str, int]) -> Requests:
    netted: dict[int, tuple[float, float | None]] = {}
    for order in orders:
        if not isfinite(order.quantity):
            raise RuleError(f"ordered a NaN or infinite quantity of {order.symbol}")
        if order.limit is not None and not (isfinite(order.limit) and order.limit > 0):
            raise RuleError(f"gave {order.symbol} the limit {order.limit}, which is not a price")
        column = columns[order.symbol]
        earlier, limit = netted.get(column, (0.0, order.limit))
        if limit != order.limit:
            raise RuleError(f"gave {order.symbol} two different limits. Use one a symbol a day")
        netted[column] = (earlier + order.quantity, limit)
    # A limit of None becomes NaN.
    table = np.array([netted[column] for column in sorted(netted)], float).reshape(-1, 2)
    return Requests(np.array(sorted(netted), int), table[:, 0], table[:, 1])
