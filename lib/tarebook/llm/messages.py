"""What goes to a model and what comes back, in no provider's terms."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any

from pydantic import BaseModel, NonNegativeInt, ValidationError

from tarebook.errors import TarebookError
from tarebook.workspace.files import Strict

DEFAULT_MAX_TOKENS = 2048
MAX_PROMPT_CHARACTERS = 10_000_000
MAX_REPLY_TOKENS = 1_000_000
# The outcomes in which the model said nothing, usable or not.
NO_ANSWER = ("rate_limited", "error", "timeout", "unreachable", "refused", "not_recorded")


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which UTF-8 and SQLite cannot."""
    return text.encode(errors="replace").decode()


@dataclass(frozen=True)
class Request:
    prompt: str
    task: str
    max_tokens: int
    schema: type[BaseModel] | None = None
    check: Callable[[Any], object] | None = None
    effort: str | None = None  # in place of the setting under [effort]; "" is the model's usual

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) or not self.prompt.strip():
            raise TarebookError("A prompt must be text, and not blank.")
        if len(self.prompt) > MAX_PROMPT_CHARACTERS:
            raise TarebookError(f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters at most.")
        if type(self.max_tokens) is not int or not 1 <= self.max_tokens <= MAX_REPLY_TOKENS:
            raise TarebookError(
                f"max_tokens is {self.max_tokens!r}. "
                f"Give a whole number from 1 to {MAX_REPLY_TOKENS:,}."
            )
        if self.schema is not None and not hasattr(self.schema, "model_json_schema"):
            raise TarebookError("A schema must be a subclass of pydantic.BaseModel.")

    @cached_property
    def json_schema(self) -> dict[str, Any] | None:
        return self.schema.model_json_schema() if self.schema else None

    @cached_property
    def text(self) -> str:
        """The prompt as sent. It spells out the schema, which not every server can enforce."""
        form = f"\n\nReply with JSON only, to this schema:\n{json.dumps(self.json_schema)}"
        return encodable(self.prompt + (form if self.schema else ""))

    @cached_property
    def hash(self) -> str:
        return sha256(f"{self.max_tokens}\n{self.text}".encode()).hexdigest()

    def read(self, text: str) -> Any:
        """A reply as the caller wants it, or a ValueError that says why it is unusable."""
        value: Any = text
        if self.schema:
            fenced = re.fullmatch(r"[^`{\[]*```(?:json)?(.*)```[^`]*", text, re.DOTALL | re.I)
            value = self.schema.model_validate_json(fenced[1] if fenced else text)
        passed: Any = self.check and self.check(value)
        # Only a boolean objects: `check=float` may return 0.0. numpy and pandas have their own.
        if passed is False or (getattr(passed, "dtype", "") == "bool" and not passed.all()):
            raise ValueError("it failed the caller's check")
        return value

    def judge(self, answer: "Attempt") -> "Attempt":
        """The answer, marked "empty" or "invalid" if it finished but cannot be used."""
        if answer.outcome != "ok":
            return answer
        if not answer.text.strip():
            return replace(answer, outcome="empty", why="the reply has no text")
        try:
            self.read(answer.text)
        except ValidationError as invalid:
            faults = (" ".join(map(str, (*one["loc"], one["msg"]))) for one in invalid.errors())
            return replace(answer, outcome="invalid", why="; ".join(faults))
        except ValueError as invalid:
            return replace(answer, outcome="invalid", why=str(invalid))
        return answer


class Tokens(Strict):
    """`input` includes both cache counts, and `output` includes thinking."""

    input: NonNegativeInt = 0
    output: NonNegativeInt = 0
    thinking: NonNegativeInt = 0
    cache_read: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0


@dataclass(frozen=True)
class Attempt:
    """One link's answer. A cost of None, from a provider, means that it did not say."""

    outcome: str
    why: str = ""
    text: str = ""
    tokens: Tokens | None = None
    cost_usd: float | None = None
    model: str = ""
    link: str = ""
    busy: bool = False  # the provider asked to be tried later
    retry_at: datetime | None = None  # when it said to, or when its quota starts again


class Reply(str):
    """A model's text, which also knows where it came from and what it cost."""

    parsed: Any  # the schema's instance; with no schema, the text
    link: str
    model: str  # as the server names it
    tokens: Tokens | None
    first_cost_usd: float  # of the request that made this text
    recorded = True
    cost_usd = 0.0  # of this call, failed attempts included
    failures: Sequence[Attempt]

    @property
    def text(self) -> str:
        return str(self)


class NotSent(Exception):
    """Why a request is refused and, if the cause is a quota, when that ends."""

    def __init__(self, why: str, retry_at: datetime | None = None) -> None:
        super().__init__(why)
        self.retry_at = retry_at


class NoReply(TarebookError):
    """Every link failed."""

    def __init__(self, task: str, failures: Sequence[Attempt]) -> None:
        super().__init__(task, failures)
        self.task, self.failures = task, failures
        self.cost_usd = sum((one.cost_usd or 0.0 for one in failures), 0.0)

    def __str__(self) -> str:
        lines = [f"  {one.link}: {one.outcome}: {one.why}" for one in self.failures]
        heading = f"No model answered the task {self.task!r} (${self.cost_usd:.4f} spent trying):"
        return "\n".join([heading, *lines])
