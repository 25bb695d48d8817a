"""Read the TOML files that a user writes, and write files whole or not at all."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any, TypeVar
from uuid import uuid4

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from tarebook.errors import TarebookError

MAX_TOML_BYTES = 1_000_000
# Through text, or pydantic would read a bare number as seconds since 1970.
Day = Annotated[date, BeforeValidator(lambda value: date.fromisoformat(str(value)))]


class Strict(BaseModel):
    """A table of a user's file, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path, model: type[Model]) -> Model:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise TarebookError(f"it is over the limit of {MAX_TOML_BYTES:,} bytes")
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as cause:
        raise TarebookError(f"Cannot read {path}: {cause.strerror}.") from None
    except (ValueError, RecursionError) as cause:
        raise TarebookError(f"Cannot read {path} as UTF-8 TOML: {cause}.") from None
    return validated(content, model, str(path))


def validated(content: Any, model: type[Model], where: str) -> Model:
    """`content` as a `model`, or one error that names each wrong key."""
    try:
        return model.model_validate(content)
    except ValidationError as invalid:
        lines = []
        for fault in invalid.errors():
            key = ".".join(
                str(part + 1 if isinstance(part, int) else part) for part in fault["loc"]
            )
            unknown = fault["type"] in ("extra_forbidden", "unexpected_keyword_argument")
            why = "unknown key; check its spelling and table" if unknown else fault["msg"]
            why = why.removeprefix("Value error, ")
            lines.append(f"  {key}: {why}" if key else f"  {why}")
        raise TarebookError("\n".join([f"{where} is not valid:", *lines])) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block ends well. A failure leaves the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
