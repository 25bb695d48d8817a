"""Make a workspace from the notebooks and research files that ship with tarebook."""

import shutil
from pathlib import Path

from tarebook.workspace.folders import PRIVATE, Workspace

_PACKAGE = Path(__file__).parent.parent
# A wheel carries copies; a clone has the originals.
STARTER = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent.parent


def init_workspace(root: Path) -> Workspace:
    """Add whatever `root` lacks to be a workspace. No file that is there is changed."""
    workspace = Workspace(root.resolve())
    workspace.reports.mkdir(parents=True, exist_ok=True)
    for name in ("research", "notebooks"):
        shutil.copytree(
            STARTER / name,
            workspace.root / name,
            ignore=shutil.ignore_patterns(".*", "__pycache__"),
            copy_function=_copy_if_absent,
            dirs_exist_ok=True,
        )
    ignore = workspace.root / ".gitignore"
    if not ignore.exists():
        ignore.write_text(f"{PRIVATE}/\n.ipynb_checkpoints/\n__pycache__/\n")
    elif PRIVATE.encode() not in ignore.read_bytes():
        # That file is the user's, so the private folder hides itself.
        (workspace.root / PRIVATE).mkdir(exist_ok=True)
        (workspace.root / PRIVATE / ".gitignore").write_text("*\n")
    return workspace


def _copy_if_absent(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)
