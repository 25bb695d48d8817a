"""A spec: the strategy as the researcher wrote it down."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from runpy import run_path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictFloat, TypeAdapter, create_model, model_validator

from tarebook.book.settings import Settings
from tarebook.book.terms import Limits
from tarebook.calendar import NYSE
from tarebook.errors import RuleError, TarebookError
from tarebook.sleeves.rules import built_in
from tarebook.workspace.exit_criteria import ExitCriteria
from tarebook.workspace.files import Day, Strict, read_toml
from tarebook.workspace.folders import find_workspace
from tarebook.workspace.study_plan import StudyPlan

# Otherwise `max_drawdown = true` would be a limit of 1, which is none.
_NUMBERS = TypeAdapter(dict[str, StrictFloat | None])


class Named(Strict):
    """Names its symbols in a list, or by a universe in research/universes."""

    symbols: list[str] | None = Field(None, min_length=1)
    universe: str | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.symbols and self.universe:
            raise ValueError("give symbols or a universe, not both")
        return self


class SleeveSpec(Named):
    rule: str
    share: StrictFloat = Field(1.0, gt=0, le=1)
    params: dict[str, Any] = Field(default_factory=dict)


# A spec has a key for each of a run's settings, with the same default.
_KEYS: dict[str, Any] = {
    x.name: (StrictFloat if x.type is float else Any, getattr(Settings(), x.name))
    for x in fields(Settings)
}
_SettingKeys: Any = create_model("SettingKeys", __base__=Named, **_KEYS)


class Spec(_SettingKeys):
    """`cost_bps` may also be the name of a table in research/costs."""

    hypothesis: str = ""
    sleeve: list[SleeveSpec] = Field(min_length=1)
    data: str = "yahoo"
    prices: (
        Literal["as_traded", "split_adjusted", "total_return", "returns", "percent_returns"] | None
    ) = None
    columns: dict[str, str] | None = None
    calendar: str = NYSE
    as_of: Day | None = None
    cash_rate: StrictFloat | str | None = None
    scores: dict[str, str] | None = None
    renamed: dict[str, str] | None = None
    delisting_return: StrictFloat | dict[str, StrictFloat] | None = None
    shadow: bool = False
    study: StudyPlan = StudyPlan()
    exit: ExitCriteria = ExitCriteria()
    # The settings that TOML writes in a way of its own.
    every: str | list[Day] | None = None
    cost_bps: StrictFloat | dict[str, StrictFloat] | str | None = None
    start: Day | None = None
    end: Day | None = None
    limits: Annotated[Limits, BeforeValidator(_NUMBERS.validate_python)] = Limits()

    @model_validator(mode="after")
    def _valid_settings(self) -> Self:
        self.settings(cost_bps=None)
        return self

    def settings(self, **instead: Any) -> Settings:
        return Settings(**{x.name: getattr(self, x.name) for x in fields(Settings)} | instead)


@dataclass(frozen=True)
class SpecFile:
    path: Path
    spec: Spec

    @property
    def name(self) -> str:
        return self.path.stem

    def locate(self, relative: str) -> Path:
        """A file that the spec names: beside it, in research/, or at the workspace's root."""
        workspace = find_workspace(self.path.parent)
        folders = [self.path.parent, *([workspace.research, workspace.root] if workspace else [])]
        for folder in folders:
            if (folder / relative).exists():
                return folder / relative
        raise TarebookError(
            f"{self.path} names {relative}, which is not beside it, in research/ or at the "
            "workspace's root."
        )

    def rule_file(self, sleeve: SleeveSpec) -> Path | None:
        """Where a sleeve's rule is written, or None for a built-in."""
        file, colon, _ = sleeve.rule.rpartition(":")
        return self.locate(file) if colon else None

    def rule(self, sleeve: SleeveSpec) -> Callable[..., Any]:
        file = self.rule_file(sleeve)
        if file is None:
            return built_in(sleeve.rule)
        name = sleeve.rule.rpartition(":")[2]
        rule = _run_file(file).get(name)
        if not callable(rule):
            raise RuleError(f"{self.path} names the rule {name}, but {file} has no such function.")
        return rule


def read_spec(name: str | Path) -> SpecFile:
    """A spec by its path, or by its name in the workspace's research/specs."""
    path, workspace = Path(name), find_workspace()
    if not path.is_file() and workspace is not None:
        folder = workspace.research / "specs"
        places = (folder / f"{name}.toml", folder / name, workspace.root / name)
        if not (found := [place for place in places if place.is_file()]):
            known = ", ".join(spec.stem for spec in workspace.spec_paths) or "none"
            raise TarebookError(f"There is no spec {name}. {folder} has: {known}.")
        path = found[0]
    return SpecFile(path, read_toml(path, Spec))


def _run_file(file: Path) -> dict[str, Any]:
    """Not imported: cached bytecode can outlive an edit, and workers could not import it too."""
    sys.path.insert(0, str(file.parent))
    try:
        return run_path(str(file), run_name=f"tarebook_rules_{file.stem}")
    except Exception as cause:
        raise RuleError(f"{file} failed to load: {type(cause).__name__}: {cause}.") from cause
    finally:
        sys.path.remove(str(file.parent))
