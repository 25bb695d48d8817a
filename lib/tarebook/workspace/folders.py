"""Where a workspace keeps things."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tarebook.errors import TarebookError

FOLDERS = ("research", "notebooks", "reports")
PRIVATE = ".tarebook"
OWN_FILES = ("specs/*.toml", "record/*", "workspace.toml")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def research(self) -> Path:
        return self.root / "research"

    @property
    def spec_paths(self) -> list[Path]:
        return sorted((self.research / "specs").glob("*.toml"))

    @property
    def record(self) -> Path:
        """What was tried: trials, studies, opened holdouts and forward books begun."""
        return self.research / "record"

    @property
    def notebooks(self) -> Path:
        return self.root / "notebooks"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def home(self) -> Path:
        """Private state: books, the data cache, the trials' returns and LLM usage."""
        return Path(os.environ.get("TAREBOOK_HOME") or self.root / PRIVATE).expanduser()


def find_workspace(start: Path | None = None) -> Workspace | None:
    """The nearest workspace at or above `start`, or else at or above the current folder."""
    for place in [start.resolve(), os.getcwd()] if start else [os.getcwd()]:  # noqa: PTH109
        for folder in _upwards(place):
            # Every backtest asks, and this first test is the quickest way to say no.
            if os.access(f"{folder}/research", os.F_OK) and _is_workspace(folder):
                return Workspace(folder.resolve())
    return None


@lru_cache
def _upwards(place: Path | str) -> list[Path]:
    return [Path(place), *Path(place).parents]


def _is_workspace(folder: Path) -> bool:
    """git keeps no empty folder, so a clone may have only research/ and what is in it."""
    own_files = (path for pattern in OWN_FILES for path in (folder / "research").glob(pattern))
    return all((folder / name).is_dir() for name in FOLDERS) or any(own_files)


def here(start: Path | None = None) -> Workspace:
    """The nearest workspace. Outside any, the current folder stands in for one."""
    return find_workspace(start) or Workspace(Path.cwd())


def require_workspace(start: Path | None = None) -> Workspace:
    workspace = find_workspace(start)
    if workspace is None:
        raise TarebookError(
            f"{Path.cwd()} is not in a workspace, which is a folder with research/, "
            "notebooks/ and reports/. Change to one, or make one with `tarebook init DIR`."
        )
    return workspace
