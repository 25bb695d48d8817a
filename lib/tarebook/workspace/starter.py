"""The notebooks and research files that ship with tarebook, and a workspace's copies of them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tarebook.workspace.files import content_hash, replacing
from tarebook.workspace.folders import PRIVATE, Workspace

_PACKAGE = Path(__file__).parent.parent
# A wheel carries copies; a clone has the originals.
STARTER = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent.parent
# The hash of each starter file as it was copied, by which an edit is told from an older version.
MANIFEST = "research/.starter.json"


class Refreshed(NamedTuple):
    """The files that were brought up to date, and the outdated ones that were left alone."""

    updated: list[str]
    edited: list[str]
    pinned: list[str]


def init_workspace(root: Path) -> Workspace:
    """Add whatever `root` lacks to be a workspace. No file that is there is changed."""
    workspace = Workspace(root.resolve())
    workspace.reports.mkdir(parents=True, exist_ok=True)
    _copy(workspace, [name for name in _shipped() if not (workspace.root / name).exists()])
    ignore = workspace.root / ".gitignore"
    if not ignore.exists():
        ignore.write_text(f"{PRIVATE}/\n.ipynb_checkpoints/\n__pycache__/\n")
    elif PRIVATE.encode() not in ignore.read_bytes():
        # That file is the user's, so the private folder hides itself.
        (workspace.root / PRIVATE).mkdir(exist_ok=True)
        (workspace.root / PRIVATE / ".gitignore").write_text("*\n")
    return workspace


def update_workspace(workspace: Workspace) -> Refreshed:
    """Refresh each unedited starter file, and add the new ones."""
    done, copied, pinned = Refreshed([], [], []), _as_copied(workspace), set(_pinned(workspace))
    for name in _shipped():
        path, newest = workspace.root / name, content_hash(STARTER / name)
        if not path.exists():
            # A spec that was deleted stays so, or the daily run might start to trade it.
            if name not in copied or path.suffix == ".ipynb":
                done.updated.append(name)
        elif newest not in (content_hash(path), copied.get(name)):
            if content_hash(path) != copied.get(name):
                done.edited.append(name)
            else:
                (done.pinned if name in pinned else done.updated).append(name)
    _copy(workspace, done.updated)
    return done


def notebook_to_run(workspace: Workspace, name: str) -> Path:
    """The workspace's notebook, unless there is none or it is an unedited copy of an older one."""
    name = f"notebooks/{name}.ipynb"
    own, shipped = workspace.root / name, STARTER / name
    if own.is_file() and shipped.is_file() and content_hash(own) != content_hash(shipped):
        return shipped if content_hash(own) == _as_copied(workspace).get(name) else own
    return own if own.is_file() else shipped


def _shipped() -> Iterator[str]:
    for path in sorted([*STARTER.glob("notebooks/**/*"), *STARTER.glob("research/**/*")]):
        name = path.relative_to(STARTER)
        hidden = any(part.startswith((".", "__")) for part in name.parts)
        if path.is_file() and not (hidden or path.is_relative_to(Workspace(STARTER).record)):
            yield name.as_posix()


def _copy(workspace: Workspace, names: list[str]) -> None:
    copied = _manifest(workspace)
    for name in names:
        with replacing(workspace.root / name) as scratch:
            shutil.copyfile(STARTER / name, scratch)
        copied[name] = content_hash(STARTER / name)
    if names:
        with replacing(workspace.root / MANIFEST) as scratch:
            scratch.write_text(json.dumps({"format": 1, "files": copied}, indent=2, sort_keys=True))


def _manifest(workspace: Workspace) -> dict[str, str]:
    """Each starter file's hash as copied. If lost, outdated files look edited, and are kept."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads((workspace.root / MANIFEST).read_bytes())["files"]
    return {}


def _as_copied(workspace: Workspace) -> dict[str, str]:
    """0.1 kept no manifest, so a file that is not in it is taken for that release's."""
    from tarebook.workspace.release_0_1 import released

    return released()["starter"] | _manifest(workspace)


def _pinned(workspace: Workspace) -> Iterator[str]:
    """The starter files whose change could stop a frozen spec's book."""
    from tarebook.workspace.frozen import ever_frozen

    for frozen in ever_frozen(workspace):
        spec = frozen.pins.spec
        yield from (f"research/specs/{frozen.name}.toml", f"research/frozen/{frozen.name}.json")
        yield from (f"research/universes/{x['universe']}.toml" for x in [spec, *spec["sleeve"]])
        if any(":" in sleeve["rule"] for sleeve in spec["sleeve"]):
            yield from (name for name in _shipped() if name.endswith(".py"))
