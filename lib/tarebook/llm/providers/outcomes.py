"""How a request ended, and whether it can have been billed."""

from http import HTTPStatus

from httpx2 import (
    ConnectError,
    ConnectTimeout,
    TimeoutException,
    TransportError,
    UnsupportedProtocol,
)
from pydantic import ValidationError

from tarebook.llm.messages import Attempt, Tokens

# Refusals at the door. After any other status, a timeout or a lost line, the model may have run.
UNBILLED_STATUSES = {400, 401, 402, 403, 404, 405, 413, 422, 429}


def failure(error: Exception) -> Attempt:
    # Google's SDK raises the transport's own error, and the others wrap it.
    cause = error if isinstance(error, TransportError) else error.__cause__
    if isinstance(cause, ConnectError | ConnectTimeout | UnsupportedProtocol):
        return Attempt("unreachable", f"cannot connect: {cause}", cost_usd=0.0)
    if isinstance(cause, TimeoutException):
        return Attempt("timeout", "no reply in time (timeout_seconds in research/llm.toml)")
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None:
        return Attempt("error", f"no readable reply: {type(error).__name__}: {error}")
    outcome = "rate_limited" if status == HTTPStatus.TOO_MANY_REQUESTS else "error"
    return Attempt(outcome, str(error), cost_usd=0.0 if status in UNBILLED_STATUSES else None)


def counted(**counts: int | None) -> Tokens | None:
    """Reported usage, unless it cannot be true: every request has some input."""
    try:
        tokens = Tokens(**{kind: count or 0 for kind, count in counts.items()})
    except ValidationError:
        return None
    return tokens if tokens.input else None


def ending(reason: str | None, outcomes: dict[str, str], max_tokens: int) -> tuple[str, str]:
    """The outcome of a reply, and why, from the provider's word for how it ended."""
    outcome = outcomes.get(reason or "", "error")
    why = {
        "ok": "",
        "cut_off": f"the reply stopped short ({reason}); max_tokens is {max_tokens:,}",
        "blocked": f"the provider withheld the reply ({reason})",
        "error": f"the reply did not finish ({reason})",
    }
    return outcome, why[outcome]
