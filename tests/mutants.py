"""Change the library in one small way at a time, and see whether its own tests notice.

    python -m tests.mutants [PART ...] [--sample N] [--patience SECONDS] [--again OUTPUT]

Prints each survivor, and fails if under 90% of the mutants die. No file is changed: each mutant is
a forked process whose functions are given other code, and it runs only the tests that reach the
changed line. So only the bodies of functions are mutated. A subprocess and the compiled driver keep
the true code, and a test that compares with them would kill any mutant, so such tests are left out.
"""

import argparse
import ast
import gc
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType
from typing import NamedTuple

LEAST_SHARE = 0.9
# Each part's modules, and the tests that must catch a change to them.
PARTS = {
    "calendar": ("calendar", "test_calendar.py"),
    "view": ("market/view market/actions", "market book/test_accounting.py"),
    "book": (
        "book/sizing book/orders book/ledger book/driver book/costs",
        "book harness/test_run.py",
    ),
    "gate": ("book/gate", "book/test_gate.py book/test_shorts.py"),
    "audit": ("sleeves/table", "sleeves/test_vectorized.py sleeves/test_strategy.py"),
    "recharge": ("harness/results/recharge", "harness/test_recharge.py"),
    "verdict": (
        "harness/judge verdict/weigh verdict/verdict verdict/bootstrap "
        "verdict/alpha verdict/hindsight verdict/returns",
        "verdict/test_judge.py verdict/test_tares.py verdict/test_tables.py "
        "verdict/test_statistics.py verdict/test_by_hand.py",
    ),
    "replay": ("shadow/replay", "shadow/test_replay.py"),
    "guard": (
        "llm/guard",
        "llm/test_guard.py llm/test_chain.py llm/test_quotas.py llm/test_config.py",
    ),
}
TESTS = Path(__file__).resolve().parent
PYTEST = "-qq --tb=no --assert=plain --import-mode=importlib -o addopts= -p no:cacheprovider"
# A test has hung once it takes this many times its usual CPU time, and this many seconds more.
HUNG_TIMES, HUNG_SECONDS = 3, 5
# One that waits uses no CPU time.
MAX_WAIT_SECONDS = 300


def both_ways(*pairs):
    return {old: new for pair in pairs for old, new in (pair, pair[::-1])}


OPERATORS = {ast.FloorDiv: ast.Mult, ast.Pow: ast.Mult} | both_ways(
    *((ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.Is, ast.IsNot)),
    *((ast.In, ast.NotIn), (ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.BitAnd, ast.BitOr)),
    (ast.And, ast.Or),
)
NAMES = both_ways(("min", "max"), ("minimum", "maximum"), ("any", "all"), ("argmin", "argmax"))


def changes(node, constants):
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
        case ast.Name(id=name) if f"{name} + 1" in constants:
            yield "id", f"{name} + 1"
        case ast.If():
            yield "test", ast.Constant(False)


def behaviour(node, statement=None, function=None):
    """Each node in a function's body, with its statement and the function's name.

    Annotations and the wording of messages are left out.
    """
    statement = node if isinstance(node, ast.stmt) else statement
    if function:
        yield node, statement, function
    if isinstance(node, ast.FunctionDef):
        function = function or node.name
    for name, field in ast.iter_fields(node):
        is_signature = isinstance(node, ast.FunctionDef) and name != "body"
        if not is_signature and name not in ("annotation", "exc"):
            for child in field if isinstance(field, list) else [field]:
                if isinstance(child, ast.AST) and not isinstance(child, ast.JoinedStr):
                    yield from behaviour(child, statement, function)


class Mutant(NamedTuple):
    module: "Module"
    function: str
    lines: set[int]
    node: ast.AST
    field: str
    value: object
    text: str


class Module:
    """A loaded module, whose functions can be given the code of its changed syntax tree."""

    def __init__(self, name):
        loaded = import_module(f"tarebook.{name.replace('/', '.')}")
        self.name, self.file, self.names = name, loaded.__file__, vars(loaded)
        self.tree = ast.parse(Path(self.file).read_text("utf-8"))
        functions = (x for x in gc.get_objects() if type(x) is FunctionType)
        self.functions = [x for x in functions if x.__code__.co_filename == self.file]
        # Tests import a constant, so it is changed where it is used, and not where it is set.
        self.constants = {
            f"{key} + 1": value + 1
            for key, value in self.names.items()
            if key.isupper() and type(value) in (int, float)
        }

    def mutants(self):
        for node, statement, function in behaviour(self.tree):
            for field, value in changes(node, self.constants):
                was, before = getattr(node, field), ast.unparse(node).splitlines()[0]
                setattr(node, field, value)
                after = ast.unparse(node).splitlines()[0]
                setattr(node, field, was)
                place = f"{self.name}.py:{node.lineno}:{node.col_offset}"
                text = f"{place}: {before[:70]}  ->  {after[:70]}"
                lines = {node.lineno, statement.lineno}
                yield Mutant(self, function, lines, node, field, value, text)

    def load(self):
        """Give each function the code that the tree now has for it."""
        codes, waiting = {}, [compile(ast.fix_missing_locations(self.tree), self.file, "exec")]
        while waiting:
            code = waiting.pop()
            codes[code.co_qualname, code.co_firstlineno, code.co_freevars] = code
            waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for function in self.functions:
            old = function.__code__
            function.__code__ = codes.get(
                (old.co_qualname, old.co_firstlineno, old.co_freevars), old
            )
        self.names.update(self.constants)


def forked(job, *arguments):
    """What `job` returns in a copy of this process, or None if that dies."""
    answer, sent = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            sent.send(job(*arguments))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    sent.close()
    try:
        return answer.recv()
    except EOFError:
        return None
    finally:
        os.waitpid(child, 0)


def passes(test, following):
    from _pytest.runner import runtestprotocol

    return not any(x.failed for x in runtestprotocol(test, log=False, nextitem=following))


class Hunt:
    """A pytest plugin that runs a part's mutants, where pytest would run its tests."""

    def __init__(self, part, options):
        self.part, self.options, self.survived = part, options, None
        self.kills = Counter()

    def pytest_collection(self):
        from hypothesis import Phase, settings

        # Any failure will do, so none is shrunk.
        settings.register_profile("mutants", settings(), phases=[Phase.explicit, Phase.generate])
        settings.load_profile("mutants")

    def pytest_runtestloop(self, session):
        self.tests = session.items
        for test in self.tests:
            # Describing a failure takes longer than most tests do.
            test.repr_failure = str
        self.modules = [Module(name) for name in PARTS[self.part][0].split()]
        if session.testsfailed or not self.measure():
            return True
        gc.freeze()
        self.survived = [self.survives(mutant) for mutant in self.chosen()]
        return True

    def measure(self):
        """Time each test and trace its lines. That also warms every cache for the mutants."""
        from coverage import Coverage

        files, self.seconds = [module.file for module in self.modules], []
        traced = Coverage(data_file=None, config_file=False, include=files)
        for module in self.modules:
            module.load()
        spawning, number = set(), None
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and spawning.add(number))
        with traced.collect():
            for number, test in enumerate(self.tests):
                traced.switch_context(str(number))
                began = time.process_time()
                if not passes(test, [*self.tests, None][number + 1]):
                    print(f"{test.nodeid} fails with nothing changed.", flush=True)
                    return False
                self.seconds.append(time.process_time() - began)
        self.left_out = set(spawning)
        self.reached = {file: traced.get_data().contexts_by_lineno(file) for file in files}
        return True

    def chosen(self):
        mutants = [mutant for module in self.modules for mutant in module.mutants()]
        if self.options.again:
            printed = self.options.again.read_text("utf-8")
            mutants = [mutant for mutant in mutants if f"  {mutant.text}" in printed]
        count = min(self.options.sample or len(mutants), len(mutants))
        print(f"{self.part}: trying {count} of {len(mutants)} mutants", flush=True)
        return [mutants[at] for at in sorted(random.Random(0).sample(range(len(mutants)), count))]

    def survives(self, mutant):
        def cost(number):
            """Quick tests go first, as do those that have killed, above all in this function."""
            kills = self.kills[number] + 10 * self.kills[number, mutant.function]
            return self.seconds[number] / (1 + kills), number

        by_line = self.reached[mutant.module.file]
        reaching = {int(x) for line in mutant.lines for x in by_line.get(line, ()) if x}
        reaching = sorted(reaching - self.left_out, key=cost)
        outcome, number = forked(self.run, reaching, mutant) or ("hung", None)
        if outcome == "died" and not self.kills[number]:
            # A test's first kill is checked: the same tests must pass with nothing changed.
            control = forked(self.run, reaching[: reaching.index(number) + 1])
            if control == ("died", number):
                print(f"Left out, as it fails anyway: {self.tests[number].nodeid}", flush=True)
                self.left_out.add(number)
                return self.survives(mutant)
        if outcome == "died":
            self.kills.update([number, (number, mutant.function)])
        elif outcome == "hung":
            print(f"Hung or crashed, which counts as dying: {mutant.text}", flush=True)
        else:
            print(f"  {mutant.text}  [passed {number} of {len(reaching)} tests]", flush=True)
        return outcome == "survived"

    def run(self, numbers, mutant=None):
        """Which test it died of, or how many it survived."""
        if mutant:
            setattr(mutant.node, mutant.field, mutant.value)
            mutant.module.load()
            if hasattr(cached := mutant.module.names.get(mutant.function), "cache_clear"):
                cached.cache_clear()
        tests = [self.tests[number] for number in numbers]
        for done, number in enumerate(numbers):
            if time.process_time() > self.options.patience:
                return "survived", done
            signal.setitimer(signal.ITIMER_PROF, HUNG_TIMES * self.seconds[number] + HUNG_SECONDS)
            signal.alarm(MAX_WAIT_SECONDS)
            if not passes(tests[done], [*tests, None][done + 1]):
                return "died", number
        return "survived", len(tests)


def survivals(part, options):
    import pytest

    hunt, paths = Hunt(part, options), [str(TESTS / name) for name in PARTS[part][1].split()]
    with TemporaryDirectory() as folder:
        chosen = ["-m", "not shared_data and not peers", f"--basetemp={folder}/tests", *paths]
        pytest.main([*PYTEST.split(), "-k", "not compiled_or_not", *chosen], [hunt])
    return hunt.survived


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--sample", type=int, help="try only so many of each part's, by seed 0")
    parser.add_argument(
        "--patience",
        type=float,
        default=float("inf"),
        help="the CPU seconds after which a mutant counts as a survivor, with tests still to run",
    )
    parser.add_argument("--again", type=Path, help="try only the survivors in this saved output")
    options, everyone = parser.parse_args(), []
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no part is called {', '.join(sorted(unknown))}")
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", OPENBLAS_NUM_THREADS="1")
    for part in options.parts:
        if (survived := forked(survivals, part, options)) is None:
            return f"The tests of {part} do not pass with nothing changed."
        print(f"{part}: {survived.count(False)} of {len(survived)} died", flush=True)
        everyone += survived
    return everyone.count(False) < LEAST_SHARE * len(everyone)


if __name__ == "__main__":
    sys.exit(main())
