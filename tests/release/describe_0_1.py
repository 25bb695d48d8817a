"""How lib/tarebook/workspace/release_0_1.json.xz was made, by tarebook 0.1.0 itself.

With commit 1939fb6 checked out and installed in RELEASE, and outside any workspace:

    RELEASE/.venv/bin/python tests/release/describe_0_1.py
"""

import json
import lzma
import sys
from collections import deque
from datetime import date, timedelta
from importlib import import_module
from pathlib import Path
from runpy import run_path
from tempfile import TemporaryDirectory
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np

import tarebook as tb
from tarebook.sleeves.rules import BUILT_IN
from tarebook.sleeves.signals import SIGNALS
from tarebook.workspace import frozen, identity
from tarebook.workspace.spec import SleeveSpec, Spec, SpecFile
from tarebook.workspace.starter import init_workspace

PACKAGE = Path(__file__).resolve().parents[2] / "lib" / "tarebook"
NAMED = {id(entry): f"signal {name}" for name, entry in SIGNALS.items()}
NAMED |= {id(SIGNALS): "SIGNALS", id(BUILT_IN): "BUILT_IN"}


class Objects:
    """The parts of each object that the hash of 0.1 can reach from the names that users see."""

    def __init__(self, public):
        self.public, self.keys, self.parts, self.waiting = set(map(id, public)), {}, {}, deque()

    def key_of(self, value):
        """As release_0_1.key_of, but a private function's name may not be unique."""
        if isinstance(value, ModuleType):
            return f"module {value.__name__}"
        if isinstance(value, type | FunctionType | BuiltinFunctionType) and value.__module__:
            if id(value) in self.public and value.__module__.startswith("tarebook"):
                return f"tarebook {value.__qualname__}"
            if identity.is_library(value.__module__) and not getattr(value, "__closure__", None):
                return f"{value.__module__} {value.__qualname__}"
        return NAMED.get(id(value))

    def encoded(self, value, depth=0):
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) in identity._PLAIN:
            return f"{value!a},"
        if depth >= identity.MAX_DEPTH:
            return ""
        if type(value) is tuple or isinstance(value, date | timedelta | Path | set | frozenset):
            return [self.encoded(x, depth + 1) for x in identity._Walker(True)._parts(value)]
        if id(value) not in self.keys:
            key = self.key_of(value)
            key = key if key and key not in self.parts else str(len(self.parts))
            self.keys[id(value)], self.parts[key] = (key, value), None
            self.waiting.append((key, value, depth))
        return {"object": self.keys[id(value)][0]}

    def finish(self):
        while self.waiting:
            key, value, depth = self.waiting.popleft()
            parts = identity._Walker(True)._parts(value)
            self.parts[key] = [self.encoded(part, depth + 1) for part in parts]
        return self.parts


def code():
    # The modules that `tarebook freeze` had loaded, and so were attributes of the package.
    for name in ("cli.main", "data.specs", "harness.freeze"):
        import_module(f"tarebook.{name}")
    loaded = {name: x for name, x in sys.modules.items() if name.partition(".")[0] == "tarebook"}
    held = {name: dict(vars(module)) for name, module in loaded.items()}
    held["tarebook"] |= {name: getattr(tb, name) for name in [*tb.__all__, "llm"]}
    held["tarebook.llm"] = dict(vars(tb.llm))
    shown = ("tarebook.sleeves", "tarebook.errors", "tarebook.llm", "tarebook.calendar")
    held = {
        module: {
            name: value
            for name, value in members.items()
            if not name.startswith("_")
            if module == "tarebook" or module.startswith(shown) or isinstance(value, ModuleType)
        }
        for module, members in held.items()
    }
    objects = Objects([value for members in held.values() for value in members.values()])
    members = {
        f"module {module}": {name: objects.encoded(value) for name, value in members.items()}
        for module, members in held.items()
    }
    for module in loaded.values():
        objects.encoded(module)
    return {"members": members, "objects": objects.finish()}


def defaults_and_hashes():
    sleeves = [SleeveSpec(rule=name) for name in BUILT_IN]
    sleeves += [SleeveSpec(rule="signal", params={"name": name}) for name in SIGNALS]
    file = SpecFile(Path("any.toml"), Spec(sleeve=sleeves))
    return {
        "spec": file.spec.model_dump(mode="json", exclude={"shadow", "sleeve"}),
        "sleeve": sleeves[0].model_dump(mode="json", exclude={"rule"}),
        "hashes": dict(frozen.pinned_code(file, sleeve) for sleeve in sleeves),
    }


def behaviour():
    today = run_path(PACKAGE / "harness" / "freezing" / "behaviour.py")
    outlines = {}
    for name, (rule, keywords) in today["reference_runs"]().items():
        market = today["reference_market"](name)
        run = tb.backtest(rule, market, start=market.dates[-today["RUN_DAYS"]], **keywords)
        outlines[name] = today["outline"](run)
    return outlines


def starter():
    content_hash = run_path(PACKAGE / "workspace" / "files.py")["content_hash"]
    with TemporaryDirectory() as folder:
        root = init_workspace(Path(folder)).root
        files = [path for path in sorted(root.glob("*/**/*")) if path.is_file()]
        return {path.relative_to(root).as_posix(): content_hash(path) for path in files}


if __name__ == "__main__":
    content = code() | defaults_and_hashes() | {"behaviour": behaviour(), "starter": starter()}
    content = json.dumps(content)
    (PACKAGE / "workspace" / "release_0_1.json.xz").write_bytes(lzma.compress(content.encode()))
