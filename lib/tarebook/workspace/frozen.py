"""Frozen records: the terms on which a spec trades, pinned in research/frozen."""

import json
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import BaseModel

from tarebook.book.settings import DEFAULT_SCHEDULE
from tarebook.errors import TarebookError
from tarebook.workspace import release_0_1
from tarebook.workspace.code.identity import Walker, checksum, digest
from tarebook.workspace.exit_criteria import ExitCriteria
from tarebook.workspace.files import Strict, replacing, validated
from tarebook.workspace.folders import Workspace, find_workspace, require_workspace
from tarebook.workspace.spec import Spec, SpecFile

# A harness.plan.Plan, which this layer may not import.
Plan: TypeAlias = Any

FORMAT = 2
NO_STUDY = "no study yet"
# The keys of a spec that change nothing that its book does.
NOT_PINNED = {"hypothesis", "shadow", "study", "as_of"}


class Pins(Strict):
    """The terms on which a spec trades.

    `spec` has every key, and `defaults` those that its file left out; 0.1 did not record which.
    `rules` has the hashes of the user's own rules, and `universe` one of sectors and membership.
    """

    spec: dict[str, Any]
    defaults: dict[str, Any] | None = None
    rules: dict[str, str]
    symbols: list[list[str] | None]
    universe: str
    costs: float | dict[str, float] | None

    @property
    def digest(self) -> str:
        """Names these terms. A release that adds a key to specs does not change it."""
        content = self.model_dump(exclude={"defaults"})
        if self.defaults is not None:
            content["spec"] = _terms(Spec.model_validate(self.spec), exclude_defaults=True)
        return _checksum(content)

    def spec_with(self, keys: Mapping[str, Any], where: str) -> Spec:
        """A spec of these keys, with the rest at the defaults that they had then."""
        defaults = _pinned(release_0_1.defaults()) if self.defaults is None else self.defaults
        return validated(_merged(defaults, keys), Spec, where)


class Behaviour(Strict):
    """A short backtest on made-up prices: what is needed to make them again, and its outline.

    If the rules could not trade those prices, equal weight did, and `by_rules` is false.
    """

    symbols: list[str]
    days: int
    last_day: date
    calendar: str
    scores: list[str]
    sectors: dict[str, str]
    by_rules: bool = True
    outline: dict[str, dict[str, Any]] = {}  # noqa: RUF012


class Frozen(Strict):
    """`study` is the result of the newest study of these terms on the spec's own data, if any."""

    format: int = FORMAT
    name: str
    frozen_on: date
    verdict: str
    study: dict[str, Any] | None
    data: str
    fingerprint: str
    snapshot: str | None
    pins: Pins
    behaviour: Behaviour | None = None

    @property
    def digest(self) -> str:
        """What books and the mode log know this record by. A newer verdict does not change it."""
        if self.format == 1:
            return self.pins.digest
        return _checksum(self.model_dump(mode="json", include={"pins", "behaviour"}))

    @property
    def exit(self) -> ExitCriteria:
        return ExitCriteria(**self.pins.spec["exit"])


def pins(plan: Plan) -> Pins:
    spec = plan.file.spec
    return Pins(
        spec=_terms(spec),
        defaults=_pinned(_left_out(spec)),
        rules={name: walk.digest for name, walk in walk_rules(plan.file).items()},
        symbols=[list(sleeve.symbols) if sleeve.symbols else None for sleeve in plan.sleeves],
        universe=digest(dict(plan.universe)),
        costs=plan.settings.cost_bps,
    )


def pins_as_of_0_1(plan: Plan) -> Pins:
    """The pins as 0.1 would make them, to compare with the records and books that it wrote."""
    file, then = plan.file, release_0_1.released()
    written = file.spec.model_dump(mode="json", exclude_unset=True, exclude={"shadow"})
    spec = _merged(then["spec"], written)
    spec["sleeve"] = [then["sleeve"] | sleeve for sleeve in spec["sleeve"]]
    rules = {}
    for sleeve in file.spec.sleeve:
        name = f"signal {sleeve.params.get('name')}" if sleeve.rule == "signal" else sleeve.rule
        rules[name] = then["hashes"].get(name, "")
    rules |= {name: x.digest for name, x in walk_rules(file, release_0_1.ReleasedWalker).items()}
    costs = plan.settings.cost_bps if isinstance(spec["cost_bps"], str) else spec["cost_bps"]
    as_then = {"spec": spec, "defaults": None, "rules": rules, "costs": costs}
    return Pins(**dict(pins(plan)) | as_then)


def walk_rules(file: SpecFile, walker: type[Walker] = Walker) -> dict[str, Walker]:
    """Each of the user's own rules is loaded anew, as one that has run may have filled a cache."""
    own = filter(file.rule_file, file.spec.sleeve)
    return {sleeve.rule: walker(portable=True).walk(file.rule(sleeve)) for sleeve in own}


def on_defaults_of(then: Pins, file: SpecFile) -> SpecFile:
    """The spec with each key that it leaves out at the default that it had `then`."""
    spec = then.spec_with(file.spec.model_dump(exclude_unset=True), str(file.path))
    if spec.model_dump() == file.spec.model_dump():
        return file
    # The keys that were filled in must still count as left out.
    return SpecFile(file.path, Spec.model_construct(file.spec.model_fields_set, **dict(spec)))


def changes(then: Pins, plan: Plan) -> list[str]:
    """How a plan differs from what was pinned, in words. A default that has moved is no change."""
    # Read as a spec, so that a key added by a later release takes its default.
    was = _terms(then.spec_with(_pinned(then.spec), "The frozen spec"))
    spec = _terms(on_defaults_of(then, plan.file).spec)
    if not all(sleeve.is_table for sleeve in plan.sleeves):
        # Only a table has dates of its own. For other rules, `every = "month"` says nothing new.
        was["every"], spec["every"] = (x["every"] or DEFAULT_SCHEDULE for x in (was, spec))
    changed = [f"the spec's {key}" for key in spec if was[key] != spec[key]]
    now = pins_as_of_0_1(plan) if then.defaults is None else pins(plan)
    changed += [f"the code of {x}" for x, old in then.rules.items() if now.rules.get(x, old) != old]
    if (then.symbols, then.universe) != (now.symbols, now.universe):
        changed.append("its universe")
    if isinstance(spec["cost_bps"], str) and then.costs != now.costs:
        changed.append("its cost table")
    return changed


def frozen_path(file: SpecFile) -> Path:
    return require_workspace(file.path.parent).research / "frozen" / f"{file.name}.json"


def read_frozen(file: SpecFile) -> Frozen | None:
    """A spec's record, or None if it was never frozen."""
    if find_workspace(file.path.parent) and (path := frozen_path(file)).exists():
        return _read(path)
    return None


def ever_frozen(workspace: Workspace) -> list[Frozen]:
    """One record for each set of terms that was frozen here, those since replaced included."""
    folder = workspace.research / "frozen"
    records = map(_read, [*sorted(folder.glob("earlier/*.json")), *sorted(folder.glob("*.json"))])
    return list({record.digest: record for record in records}.values())


def write_frozen(frozen: Frozen, path: Path) -> None:
    """The record that this replaces is kept, unchanged, in earlier/ beside it."""
    content = frozen.model_dump(mode="json")
    if path.exists():
        old = path.read_bytes()
        with replacing(path.parent / "earlier" / f"{path.stem}-{checksum(old)[:12]}.json") as kept:
            kept.write_bytes(old)
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content | {"seal": _checksum(content)}, indent=2) + "\n")


def _read(path: Path) -> Frozen:
    fix = "Restore it from git, or delete it and freeze the spec anew."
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


def _terms(spec: Spec, **options: Any) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude=NOT_PINNED, **options)


def _pinned(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key not in NOT_PINNED}


def _left_out(table: BaseModel) -> dict[str, Any]:
    """The keys that a table, and each table within it, leaves at their defaults."""
    values = table.model_dump(mode="json", exclude=table.model_fields_set)
    return values | {key: _left_out(value) for key, value in table if isinstance(value, BaseModel)}


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over `defaults`, table by table. TOML has no null, so None is a key left out."""
    merged = dict(defaults)
    for key, value in given.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged[key] = _merged(defaults[key], value)
        elif value is not None:
            merged[key] = value
    return merged


def _checksum(content: Any) -> str:
    return checksum(json.dumps(content, sort_keys=True).encode())
