"""Results as JSON takes them."""

from math import isfinite
from typing import Any


def plain(value: Any) -> Any:
    """JSON has no NaN, infinity or numpy numbers. Dates, paths and the like become text."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
