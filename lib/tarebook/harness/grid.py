"""A grid of parameters, as labelled variants of a rule."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import product
from math import prod
from typing import Any

from tarebook.book.settings import Settings
from tarebook.errors import TarebookError
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.trials import shown
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.code.identity import digest

MAX_VARIANTS = 100_000
MAX_AUDITED = 100


class Grid:
    """Every combination of the values. A parameter goes to each sleeve whose rule takes it."""

    def __init__(self, sleeves: Sequence[Sleeve], values: Mapping[str, Iterable[Any]]) -> None:
        if not isinstance(values, Mapping) or not values:
            raise TarebookError('grid gives each parameter its values, as in {"top": [3, 5, 10]}.')
        self.sleeves = sleeves
        self.values = {name: _labelled(name, options) for name, options in values.items()}
        count = prod(map(len, self.values.values()))
        if count > MAX_VARIANTS:
            raise TarebookError(f"The grid has {count:,} variants. The limit is {MAX_VARIANTS:,}.")
        self._taken = [{name for name in values if _takes(sleeve, name)} for sleeve in sleeves]
        for name in values:
            if not any(name in taken for taken in self._taken):
                why = f"No rule takes the grid's parameter {name!r}."
                if name in {entry.name for entry in fields(Settings)}:
                    why += " Variants share one benchmark, so sweep once for each of its values."
                raise TarebookError(why)
        self.variants: dict[str, dict[str, Any]] = {}
        for choice in product(*(options.items() for options in self.values.values())):
            labels, chosen = zip(*choice, strict=True)
            self.variants[", ".join(labels)] = dict(zip(values, chosen, strict=True))
        # A value can switch a look-ahead on, so a vectorized rule is audited with each of them.
        self.audited = {
            ", ".join([*options][turn % len(options)] for options in self.values.values())
            for turn in range(min(max(map(len, self.values.values())), MAX_AUDITED))
        }

    def sleeves_of(self, label: str) -> list[Sleeve]:
        if label not in self.variants:
            example = next(iter(self.variants))
            raise TarebookError(f"There is no variant {label!r}. The first is {example!r}.")
        params = self.variants[label]
        return [
            replace(sleeve, params={**sleeve.params, **{x: params[x] for x in params if x in own}})
            for sleeve, own in zip(self.sleeves, self._taken, strict=True)
        ]

    def run(self, label: str, tape: Tape, first_row: int, *, audit: bool = False) -> Run:
        sleeves, audit = self.sleeves_of(label), audit or label in self.audited
        with naming(label):
            return Run.of(sleeves, tape, first_row, audit=audit)


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Say which variant an error came from."""
    try:
        yield
    except TarebookError as error:
        raise type(error)(f"With {label}: {error}") from error.__cause__


def _labelled(name: str, options: Any) -> dict[str, Any]:
    """A parameter's distinct values, by labels such as "top=5"."""
    if isinstance(options, str | Mapping) or not isinstance(options, Iterable):
        given = shown(options, name)
        raise TarebookError(f"The grid's {name} must be a list of values, not {given!r}.")
    if len(options if isinstance(options, range) else (options := list(options))) > MAX_VARIANTS:
        raise TarebookError(f"The grid's {name} has more than {MAX_VARIANTS:,} values.")
    distinct = list({digest(value): value for value in options}.values())
    if not distinct:
        raise TarebookError(f"The grid's {name} has no values.")
    labels = [f"{name}={shown(value, name)}" for value in distinct]
    if len(set(labels)) < len(labels):
        labels = [f"{label} #{number}" for number, label in enumerate(labels, 1)]
    return dict(zip(labels, distinct, strict=True))


def _takes(sleeve: Sleeve, name: str) -> bool:
    known = inspect.signature(sleeve.rule).parameters
    return name in known or any(entry.kind is entry.VAR_KEYWORD for entry in known.values())
