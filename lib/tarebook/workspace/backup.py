"""Copy a workspace's private state into one zip file, and put it back."""

import filecmp
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fnmatch import fnmatch
from glob import escape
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


def backup(workspace: Workspace, file: Path) -> tuple[list[str], Path | None]:
    """Write every private file to `file`. Gives their names, and where the old backup is kept.

    That may have the only copy of something. So it is kept if it has anything that the new one
    lacks, and nothing is written if a store is known to be lost, or if all is gone.
    """
    if file.resolve().is_relative_to(workspace.home.resolve()):
        raise TarebookError(f"{file} would be lost with what it backs up. Choose another folder.")
    before = _contents(file) if file.exists() else set()
    for path in store.begun_stores(workspace):
        store.is_begun(workspace, path)  # raises if it is lost
    with replacing(file) as scratch:
        names = _write(workspace.home, scratch)
        if before and not names:
            raise TarebookError(
                f"{workspace.home} is missing or empty, so {file} was left untouched. Put back "
                f"what it holds with `tarebook restore {file}`, or back up to another file."
            )
        return names, store.put_aside(file) if before - _contents(scratch) else None


def kept_backups(file: Path) -> list[Path]:
    """Those that `file` has replaced, and that had something which it lacks."""
    kept = (file.parent / store.EARLIER).glob(f"{escape(file.stem)}-[0-9]*{file.suffix}")
    return sorted(kept, key=lambda path: path.stat().st_mtime_ns)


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


def _write(home: Path, file: Path) -> list[str]:
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        archive.comment = LABEL
        for name, path in _private_files(home):
            if path.suffix in STORES and store.EARLIER not in Path(name).parts:
                with TemporaryDirectory() as folder:
                    store.copy_store(path, Path(folder, "copy"))
                    archive.write(Path(folder, "copy"), name)
            else:
                with suppress(FileNotFoundError):  # a snapshot that has just been pruned
                    archive.write(path, name)
        return archive.namelist()


def _private_files(home: Path) -> Iterator[tuple[str, Path]]:
    seen: set[Path] = set()
    for pattern in ORDER:
        for path in sorted(set(home.rglob(pattern)) - seen):
            seen.add(path)
            name = path.relative_to(home).as_posix()
            if path.is_file() and not any(fnmatch(name, skipped) for skipped in LEFT_OUT):
                yield name, path


def _contents(file: Path) -> set[tuple[str, object]]:
    """Each file's name, with what tells it from another that has since taken its place."""
    with _open(file, "It was left untouched.") as archive:
        found: dict[str, object] = {}
        # An empty file is only a mark.
        for entry in (entry for entry in archive.infolist() if entry.file_size):
            name = entry.filename
            # A snapshot never changes, and a store keeps its serial number as it grows.
            found[name] = entry.CRC if name.endswith(".parquet") else None
            if name.endswith(STORES):
                with suppress(BadZipFile, ZlibError), archive.open(entry) as content:
                    found[name] = content.read(store.SERIAL_BYTES.stop)[store.SERIAL_BYTES]
        return set(found.items())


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
