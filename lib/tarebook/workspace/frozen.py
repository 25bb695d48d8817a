"""Frozen records: a spec, its rules' code, its universe and its costs, pinned in research/."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from tarebook.errors import TarebookError
from tarebook.sleeves.signals import SIGNALS, signal
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.exit_criteria import ExitCriteria
from tarebook.workspace.files import Strict, replacing, validated
from tarebook.workspace.folders import require_workspace
from tarebook.workspace.identity import digest
from tarebook.workspace.spec import SleeveSpec, Spec, SpecFile

FORMAT = 1
NO_STUDY = "no study yet"


class Resolved(Protocol):
    """A spec with what it names looked up, such as a `Plan`."""

    @property
    def file(self) -> SpecFile: ...
    @property
    def sleeves(self) -> Sequence[Sleeve]: ...
    @property
    def settings(self) -> Any: ...
    @property
    def universe(self) -> Mapping[str, Any]: ...


class Pins(Strict):
    """`spec` has every key, defaults included. `universe` digests sectors and membership."""

    spec: dict[str, Any]
    rules: dict[str, str]
    symbols: list[list[str] | None]
    universe: str
    costs: float | dict[str, float]

    @property
    def digest(self) -> str:
        return _checksum(self.model_dump())


class Frozen(Strict):
    """`study` is the result of the newest study of exactly these pins, if there was one."""

    format: int = FORMAT
    name: str
    frozen_on: date
    verdict: str
    study: dict[str, Any] | None
    data: str
    fingerprint: str
    snapshot: str | None
    pins: Pins

    @property
    def digest(self) -> str:
        """Names what is pinned. Freezing it again with a newer verdict does not change it."""
        return self.pins.digest

    @property
    def exit(self) -> ExitCriteria:
        return ExitCriteria(**self.pins.spec["exit"])


def pins(plan: Resolved) -> Pins:
    file, costs = plan.file, plan.settings.cost_bps
    return Pins(
        spec=_pinned(file.spec),
        rules=dict(pinned_code(file, sleeve) for sleeve in file.spec.sleeve),
        symbols=[list(sleeve.symbols) if sleeve.symbols else None for sleeve in plan.sleeves],
        universe=digest(dict(plan.universe), portable=True),
        costs=dict(costs) if isinstance(costs, Mapping | pd.Series) else costs,
    )


def pinned_code(file: SpecFile, sleeve: SleeveSpec) -> tuple[str, str]:
    """A rule's name and digest. It is loaded anew, as one that has run may have filled a cache."""
    rule, name = file.rule(sleeve), str(sleeve.params.get("name"))
    if rule is signal and name in SIGNALS:
        # The library's other signals are nothing to this spec.
        return f"signal {name}", digest((rule, SIGNALS[name]), portable=True, without=SIGNALS)
    return sleeve.rule, digest(rule, portable=True)


def changes(then: Pins, now: Pins) -> list[str]:
    """What differs, in words."""
    # Read as a spec, so that a key added by a later release takes its default.
    was = _pinned(validated(then.spec, Spec, "The frozen spec"))
    changed = [f"the spec's {key}" for key, value in now.spec.items() if was[key] != value]
    changed += [f"the code of {x}" for x, was in then.rules.items() if now.rules.get(x, was) != was]
    if (then.symbols, then.universe) != (now.symbols, now.universe):
        changed.append("its universe")
    if then.costs != now.costs:
        changed.append("its cost table")
    return changed


def frozen_path(file: SpecFile) -> Path:
    workspace = require_workspace(file.path.parent)
    return workspace.research / "frozen" / f"{file.name}.json"


def read_frozen(file: SpecFile) -> Frozen | None:
    """A spec's record, or None if it was never frozen."""
    path = frozen_path(file)
    if not path.exists():
        return None
    fix = f"Restore it, or delete it and run `tarebook freeze {file.name}`."
    try:
        content = json.loads(path.read_bytes())
        newer, seal = content["format"] > FORMAT, content.pop("seal", None)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise TarebookError(f"{path} is not a frozen record. {fix}") from None
    if newer:
        raise TarebookError(f"{path} was written by a newer tarebook. Upgrade to use it.")
    if seal != _checksum(content):
        raise TarebookError(f"{path} was edited after it was frozen. {fix}")
    return validated(content, Frozen, str(path))


def require_frozen(plan: Resolved) -> Frozen:
    """The record, unless there is none or anything that it pins has changed."""
    name, frozen = plan.file.name, read_frozen(plan.file)
    if frozen is None:
        raise TarebookError(f"{name} is not frozen. Run `tarebook freeze {name}` first.")
    if changed := changes(frozen.pins, pins(plan)):
        raise TarebookError(
            f"{name} has changed since it was frozen on {frozen.frozen_on}: {', '.join(changed)}. "
            f"Undo the change, or run `tarebook freeze {name}` and start a new book."
        )
    return frozen


def write_frozen(frozen: Frozen, path: Path) -> None:
    content = frozen.model_dump(mode="json")
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content | {"seal": _checksum(content)}, indent=2) + "\n")


def _pinned(spec: Spec) -> dict[str, Any]:
    """Whether a spec is in the daily shadow run changes nothing that it decides."""
    return spec.model_dump(mode="json", exclude={"shadow"})


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
