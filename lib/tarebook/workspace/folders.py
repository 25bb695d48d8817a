"""Where a workspace keeps things."""

import os
from dataclasses import dataclass
from pathlib import Path

from tarebook.errors import TarebookError

FOLDERS = ("research", "notebooks", "reports")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def research(self) -> Path:
        return self.root / "research"

    @property
    def notebooks(self) -> Path:
        return self.root / "notebooks"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def home(self) -> Path:
        """Private state: books, the data cache, the trial ledger and LLM usage."""
        return Path(os.environ.get("TAREBOOK_HOME") or self.root / ".tarebook").expanduser()


def find_workspace(start: Path | None = None) -> Workspace | None:
    """The nearest folder at or above `start`, by default the current one, that is a workspace."""
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if all((folder / name).is_dir() for name in FOLDERS):
            return Workspace(folder)
    return None


def require_workspace(start: Path | None = None) -> Workspace:
    workspace = find_workspace(start)
    if workspace is None:
        raise TarebookError(
            f"{start or Path.cwd()} is not in a workspace, which is a folder with research/, "
            "notebooks/ and reports/. Change to one, or make one with `tarebook init DIR`."
        )
    return workspace
