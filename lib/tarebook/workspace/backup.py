"""Copy a workspace's private state into one zip file, and put it back."""

import filecmp
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile
from zlib import error as ZlibError

from filelock import FileLock

from tarebook.errors import TarebookError
from tarebook.workspace import store
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace

# The zip file's comment.
LABEL = b"tarebook backup, format 1"
STORES = (".sqlite", ".db")
# A cycle writes its prices, then its orders, then its book. Copied in the opposite order, a book
# never refers to something that the backup lacks.
ORDER = ("*.sqlite", "*.db", "*.json", "*")
PAPER_LOCK = "paper.lock"
LEFT_OUT = ("*lock", "*-journal", "*.tmp", "*.tmp/*", "unfinished/*")
# Going back to an older copy of these would lift a halt, or forget money that was spent.
NEVER_ROLLED_BACK = ("modes.db", "llm.sqlite")


def backup(workspace: Workspace, file: Path) -> list[str]:
    """Write every private file to `file`, and give their names.

    If a store is lost, nothing is written: an earlier backup in `file` may be its only copy.
    """
    if file.resolve().is_relative_to(workspace.home.resolve()):
        raise TarebookError(f"{file} would be lost with what it backs up. Choose another folder.")
    if file.exists():
        _open(file, "It was left untouched.").close()
    for path in store.begun_stores(workspace):
        store.is_begun(workspace, path)  # raises if it is lost
    with replacing(file) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as archive:
        archive.comment = LABEL
        for name, path in _private_files(workspace.home):
            if path.suffix in STORES and store.EARLIER not in Path(name).parts:
                with TemporaryDirectory() as folder:
                    store.copy_store(path, Path(folder, "copy"))
                    archive.write(Path(folder, "copy"), name)
            else:
                with suppress(FileNotFoundError):  # a snapshot that has just been pruned
                    archive.write(path, name)
        return archive.namelist()


def restore(workspace: Workspace, file: Path, only: Path | None = None) -> dict[str, Path | None]:
    """Put back each file that differs from the backup's copy, or `only` that one.

    Gives their names, each with the place where the file that it replaced is now kept.
    """
    home, restored = workspace.home.resolve(), {}
    home.mkdir(parents=True, exist_ok=True)
    with (
        _open(file, "Nothing was restored.") as archive,
        TemporaryDirectory(".tmp", ".", home) as to,
        ExitStack() as held,
    ):
        names = [x for x in archive.namelist() if only is None or home / x == only.resolve()]
        if only and not names:
            raise TarebookError(f"{file} has no copy of {only}. Nothing was restored.")
        try:
            copies = [Path(archive.extract(name, to)) for name in names]
        except (BadZipFile, ZlibError) as cause:
            raise TarebookError(f"{file} is damaged ({cause}). Nothing was restored.") from None
        # A paper run in flight ends first, so that its book and journal are not swapped under it.
        held.enter_context(FileLock(home / PAPER_LOCK))
        for copy in copies:
            name = copy.relative_to(to).as_posix()
            path = home / name
            if path.exists() and (
                filecmp.cmp(copy, path, shallow=False)
                or (name in NEVER_ROLLED_BACK and not only and _is_sound(path))
            ):
                continue
            restored[name] = store.put_aside(path) if path.exists() else None
            path.parent.mkdir(parents=True, exist_ok=True)
            copy.rename(path)
    return restored


def _private_files(home: Path) -> Iterator[tuple[str, Path]]:
    seen: set[Path] = set()
    for pattern in ORDER:
        for path in sorted(set(home.rglob(pattern)) - seen):
            seen.add(path)
            name = path.relative_to(home).as_posix()
            if path.is_file() and not any(fnmatch(name, skipped) for skipped in LEFT_OUT):
                yield name, path


def _is_sound(path: Path) -> bool:
    with suppress(store.StoreLost), store.connect(path, check=True):
        return True
    return False


def _open(file: Path, otherwise: str) -> ZipFile:
    with suppress(BadZipFile):
        archive = ZipFile(file)
        if archive.comment == LABEL:
            return archive
        archive.close()
    raise TarebookError(f"{file} is not a backup that this tarebook can read. {otherwise}")
