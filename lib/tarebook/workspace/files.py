"""Read the TOML files that a user writes, and write files whole or not at all."""

import hashlib
import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Annotated, Any, TypeVar
from uuid import uuid4

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from tarebook.errors import TarebookError

MAX_TOML_BYTES = 1_000_000
FAULTS_SHOWN = 10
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
        lines = [_described(fault, model) for fault in invalid.errors()[:FAULTS_SHOWN]]
        if (more := invalid.error_count() - FAULTS_SHOWN) > 0:
            lines.append(f"and {more:,} more")
        raise TarebookError("\n  ".join([f"{where} is not valid:", *lines])) from None


def _described(fault: ErrorDetails, model: type[BaseModel]) -> str:
    place, why = fault["loc"], fault["msg"].removeprefix("Value error, ")
    if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        why = "unknown key; check its spelling and table"
        if place[-1] in model.model_fields:
            why = "unknown key in this table; move it above the first [table]"
    elif fault["type"] == "list_type" and isinstance(fault["input"], dict):
        why = f"should be a list; head each of its tables [[{place[-1]}]]"
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in place)
    return f"{key[:100]}: {why}" if key else why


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


def content_hash(path: Path) -> str:
    """Changes only if a file is edited. Running a notebook, or saving it again, is no edit."""
    content = path.read_bytes().replace(b"\r\n", b"\n")
    if path.suffix == ".ipynb":
        # One that cannot be read is taken as it is, and so as edited.
        with suppress(ValueError, LookupError, TypeError):
            cells = json.loads(content)["cells"]
            sources = [(cell["cell_type"], "".join(cell["source"]).strip()) for cell in cells]
            content = json.dumps([(kind, text) for kind, text in sources if text]).encode()
    return hashlib.sha256(content).hexdigest()[:16]
