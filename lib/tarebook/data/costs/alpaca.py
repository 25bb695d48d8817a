"""What every use of alpaca-py shares: keys, spelling, a timeout and plain errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tarebook.errors import DataError
from tarebook.market.symbols import with_class_mark
from tarebook.text import needs_extra

KEY_VARIABLES = ("APCA_API_KEY_ID", "APCA_API_SECRET_KEY")
DATA_URL_VARIABLE = "APCA_API_DATA_URL"
TIMEOUT_SECONDS = 20


def keys() -> tuple[str, str] | None:
    """The key's id and secret, or None if neither is set."""
    key, secret = (os.environ.get(name, "").strip() for name in KEY_VARIABLES)
    if bool(key) != bool(secret):
        raise DataError(f"Alpaca needs both {' and '.join(KEY_VARIABLES)}. Only one is set.")
    return (key, secret) if key else None


def to_alpaca(symbol: str) -> str:
    """Yahoo's BRK-B is Alpaca's BRK.B."""
    return with_class_mark(symbol, ".")


def could_list(symbol: str) -> bool:
    """Whether it is spelled as a US stock. Alpaca refuses a whole request over one that is not."""
    return re.fullmatch(r"[A-Z]+([.-][A-Z])?", symbol) is not None


def with_timeout(client: Any) -> Any:
    """The SDK waits for ever, and has no option for it."""
    client._session.request = partial(client._session.request, timeout=TIMEOUT_SECONDS)
    return client


@contextmanager
def market_data() -> Iterator[Any]:
    """A client that returns raw JSON. Its errors come out as ours, with no key in them."""
    try:
        from alpaca.common.exceptions import APIError
        from alpaca.data.historical import StockHistoricalDataClient
    except ImportError:
        raise DataError(needs_extra("Alpaca's quote feed", "paper")) from None
    url = os.environ.get(DATA_URL_VARIABLE, "").rstrip("/").removesuffix("/v2") or None
    key, secret = keys() or (None, None)
    client = StockHistoricalDataClient(key, secret, raw_data=True, url_override=url)
    try:
        yield with_timeout(client)
    except APIError as error:
        refused = error.status_code in (401, 403)
        advice = f"Check {' and '.join(KEY_VARIABLES)}." if refused else "Try again later."
        raise DataError(f"Alpaca's data feed gave HTTP {error.status_code}. {advice}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"Alpaca's data feed gave no usable answer ({type(error).__name__}). "
            "Check the network and try again."
        ) from None
    finally:
        client._session.close()
