"""Which copy of tarebook this is, and what it runs on."""

import hashlib
import sys
from functools import cache
from pathlib import Path


@cache
def source_hash() -> str:
    """Changes with any of the library's code, released or not."""
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        # A wheel carries the starter workspace, whose rules are no part of the library.
        if not path.is_relative_to(package / "starter"):
            digest.update(path.read_text("utf-8").encode())
    return digest.hexdigest()[:12]


@cache
def libraries_hash() -> str:
    """Changes with the version of Python or of any installed package."""
    # These folders' names hold the versions, which is far quicker than asking each package.
    names = {path.name for folder in sys.path for path in Path(folder).glob("*.*-info")}
    return hashlib.sha256(" ".join([sys.version, *sorted(names)]).encode()).hexdigest()[:12]


def described() -> str:
    from importlib import metadata

    return f"tarebook {metadata.version('tarebook')}, code {source_hash()}"
