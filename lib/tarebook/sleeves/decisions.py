"""Check what a rule returned, and put it in the form that the step takes."""

from collections.abc import Mapping
from math import isfinite, nan
from typing import Any

import numpy as np
import pandas as pd

from tarebook.book.orders import Decision, Order, Requests
from tarebook.errors import RuleError

# Room for weights that were rounded, or summed in single precision.
WEIGHT_TOLERANCE = 1e-6


def read_decision(answer: Any, columns: Mapping[str, int]) -> Decision:
    """`columns` gives each symbol's place. An error's text completes "The rule ..."."""
    if type(answer) is not np.ndarray or answer.dtype.char != "d":
        if answer is None:
            return None
        if isinstance(answer, Order):
            answer = [answer]
        try:
            if isinstance(answer, list | tuple) and all(isinstance(x, Order) for x in answer):
                return _read_orders(answer, columns)
            answer = _as_array(answer, columns)
        except KeyError as unknown:
            raise RuleError(f"named the unknown symbol {unknown}") from None
        except RuleError:
            raise
        except (TypeError, ValueError):
            raise RuleError(
                f"returned a {type(answer).__name__} that is not numeric weights, "
                "a list of tb.Order or None"
            ) from None
    if answer.shape != (len(columns),):
        raise RuleError(f"returned weights of shape {answer.shape} for {len(columns)} symbols")
    # argmin finds NaN too.
    lowest = answer.argmin()
    if not answer[lowest] >= 0:
        fault = "the negative weight" if answer[lowest] < 0 else "a NaN weight"
        raise RuleError(
            f"returned {fault} ({answer[lowest]:g}) for {list(columns)[lowest]}. "
            "Books are long only: use 0 to hold none of it"
        )
    total = np.add.reduce(answer)
    if total > 1 + WEIGHT_TOLERANCE:
        raise RuleError(f"returned weights that total {total:.8g}, above 1. Books are unlevered")
    return answer


def _as_array(answer: Any, columns: Mapping[str, int]) -> np.ndarray:
    # A Series that was never given labels is an array.
    if isinstance(answer, pd.Series) and not answer.index.equals(pd.RangeIndex(len(columns))):
        if not answer.index.is_unique:
            raise RuleError(f"named {answer.index[answer.index.duplicated()][0]} twice")
        symbols, values = answer.index.tolist(), answer.to_numpy(float)
    elif isinstance(answer, Mapping):
        symbols, values = list(answer), np.fromiter(answer.values(), float, len(answer))
    else:
        return np.ma.filled(np.ma.asarray(answer, float), nan).view(np.ndarray)
    weights = np.zeros(len(columns))
    weights[[columns[symbol] for symbol in symbols]] = values
    return weights


def _read_orders(orders: list[Order] | tuple[Order, ...], columns: Mapping[str, int]) -> Requests:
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
