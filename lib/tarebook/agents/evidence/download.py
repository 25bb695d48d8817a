"""Fetch an address that a user gave, within limits."""

from urllib.request import Request, urlopen

from tarebook.errors import DataError

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 50_000_000


def download(url: str) -> bytes:
    """A reply's body. An address can hold a key, so no error repeats it."""
    if not url.startswith(("http://", "https://")):
        raise DataError("its address must start with http:// or https://")
    try:
        request = Request(url, headers={"User-Agent": "tarebook"})
        with urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
            body = reply.read(MAX_REPLY_BYTES + 1)
    except Exception as cause:
        raise DataError(f"the request failed: {getattr(cause, 'reason', type(cause))}") from None
    if len(body) > MAX_REPLY_BYTES:
        raise DataError(f"its reply is over the limit of {MAX_REPLY_BYTES:,} bytes")
    return body
