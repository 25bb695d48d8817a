"""Change the library in one small way at a time, and see whether its own tests notice.

    python -m tests.mutants [PART ...]

Prints each survivor, and fails if under 90% of the mutants die. It works on a copy.
"""

import ast
import os
import shutil
import signal
import sys
import time
from importlib.util import cache_from_source
from pathlib import Path
from tempfile import TemporaryDirectory

LEAST_SHARE = 0.9
# Each part's modules, and the tests that must catch a change to them.
PARTS = {
    "calendar": ("calendar", "test_calendar.py"),
    "view": ("market/view market/actions", "market book/test_accounting.py"),
    "book": (
        "book/sizing book/orders book/ledger book/driver book/costs",
        "book/test_accounting.py book/test_orders.py book/test_gate.py harness/test_run.py",
    ),
    "gate": ("book/gate", "book/test_gate.py"),
    "recharge": ("harness/results/recharge", "harness/test_recharge.py"),
    "verdict": (
        "harness/judge verdict/weigh verdict/verdict verdict/bootstrap "
        "verdict/alpha verdict/hindsight",
        "verdict/test_judge.py verdict/test_tares.py verdict/test_tables.py "
        "verdict/test_statistics.py",
    ),
    "replay": ("shadow/replay", "shadow/test_replay.py"),
    "guard": ("llm/guard", "llm/test_guard.py llm/test_chain.py"),
}
# Loaded once, so that each forked test run starts at once.
HEAVY = "pandas scipy.stats scipy.optimize exchange_calendars matplotlib.figure hypothesis"


def both_ways(*pairs):
    return {old: new for pair in pairs for old, new in (pair, pair[::-1])}


OPERATORS = {ast.FloorDiv: ast.Mult, ast.Pow: ast.Mult} | both_ways(
    *((ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.Is, ast.IsNot)),
    *((ast.In, ast.NotIn), (ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.BitAnd, ast.BitOr)),
    (ast.And, ast.Or),
)
NAMES = both_ways(("min", "max"), ("minimum", "maximum"), ("any", "all"), ("argmin", "argmax"))


def changes(node):
    """Each (field, new value) that makes a mutant of this node."""
    match node:
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                yield "ops", [*ops[:at], OPERATORS[type(op)](), *ops[at + 1 :]]
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in OPERATORS:
            yield "op", OPERATORS[type(op)]()
        case ast.UnaryOp(op=op, operand=operand):
            yield "operand", ast.UnaryOp(op, operand)
        case ast.Constant(value=bool(value)):
            yield "value", not value
        case ast.Constant(value=int(value) | float(value)):
            yield "value", value + 1
        case ast.Attribute(attr=name) if name in NAMES:
            yield "attr", NAMES[name]
        case ast.Name(id=name) if name in NAMES:
            yield "id", NAMES[name]
        case ast.If(test=test) if ast.unparse(test) != "TYPE_CHECKING":
            yield "test", ast.Constant(False)


def behaviour(node):
    """The nodes under this one, without annotations, decorators and the wording of messages."""
    yield node
    for name, field in ast.iter_fields(node):
        if name not in ("annotation", "returns", "decorator_list", "exc"):
            for child in field if isinstance(field, list) else [field]:
                if isinstance(child, ast.AST) and not isinstance(child, ast.JoinedStr):
                    yield from behaviour(child)


def mutants(source):
    """Each mutant's source, and what was changed."""
    tree = ast.parse(source)
    for node in list(behaviour(tree)):
        for field, value in list(changes(node)):
            was, before = getattr(node, field), ast.unparse(node).splitlines()[0]
            setattr(node, field, value)
            after = ast.unparse(node).splitlines()[0]
            yield ast.unparse(tree), f"{node.lineno}: {before[:70]}  ->  {after[:70]}"
            setattr(node, field, was)


def passes(tests, seconds):
    """A mutant that hangs is caught too. The test that caught the last one is tried first."""
    import pytest

    if not (child := os.fork()):
        os.setpgid(0, 0)
        signal.alarm(seconds)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        options = ["-x", "--ff", "--tb=no", "-m", "not shared_data and not peers", "--basetemp=tmp"]
        os._exit(pytest.main([*options, *(f"tests/{name}" for name in tests.split())]))
    return os.waitpid(child, 0)[1] == 0


def rewrite(path, source):
    path.write_text(source, "utf-8")
    # Bytecode would outlive an edit made within the same second.
    Path(cache_from_source(path)).unlink(missing_ok=True)


def survivals(part):
    modules, tests = PARTS[part]
    began = time.monotonic()
    if not passes(tests, 600):
        sys.exit(f"The tests of {part} fail with nothing changed.")
    seconds, survived = round(3 * (time.monotonic() - began)) + 10, []
    for path in (Path(f"lib/tarebook/{module}.py") for module in modules.split()):
        source = path.read_text("utf-8")
        for mutant, change in mutants(source):
            rewrite(path, mutant)
            survived.append(passes(tests, seconds))
            if survived[-1]:
                print(f"  {path}:{change}", flush=True)
        rewrite(path, source)
    print(f"{part}: {survived.count(False)} of {len(survived)} died", flush=True)
    return survived


def main(parts):
    repository = Path(__file__).parent.parent
    with TemporaryDirectory() as copy:
        for name in ("lib", "tests", "research", "notebooks"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(repository / name, Path(copy, name), ignore=ignore)
        shutil.copy(repository / "pyproject.toml", copy)
        os.chdir(copy)
        os.environ.update(PYTHONPATH=f"{copy}/lib", OPENBLAS_NUM_THREADS="1")
        sys.path[:1] = [f"{copy}/lib", copy]
        sys.modules.pop("tests", None)
        for name in HEAVY.split():
            __import__(name)
        survived = [each for part in parts or PARTS for each in survivals(part)]
    return survived.count(False) < LEAST_SHARE * len(survived)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
