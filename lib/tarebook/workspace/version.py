"""Which copy of tarebook this is."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_hash() -> str:
    """Changes with any of the library's code, released or not."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        # A wheel carries the starter workspace, whose rules are no part of the library.
        if not path.is_relative_to(package / "starter"):
            digest.update(path.read_text("utf-8").encode())
    return digest.hexdigest()[:12]


def described() -> str:
    from importlib import metadata

    return f"tarebook {metadata.version('tarebook')}, code {source_hash()}"
