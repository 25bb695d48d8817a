"""Which functions are one model, and which are two."""

import inspect
import json
from dataclasses import dataclass
from functools import lru_cache, partial
from hashlib import sha256
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pytest
from pydantic import BaseModel

from tarebook.agents.functions import function_hash


def ask(prompt, score):
    return f"{prompt} {score}"


def closure(score):
    return lambda prompt: ask(prompt, score)


def in_a_notebook(score):
    cell = {"__name__": "__main__", "score": score}
    exec("def helper(): return score\nmodel = lambda prompt: helper()", cell)
    return cell["model"]


class Client:
    def __init__(self, score):
        self.score, self.calls, self.replies, self.session = score, 0, {}, uuid4().hex

    def __call__(self, prompt):
        self.calls += 1
        self.replies[prompt] = self.answer(prompt)

    def answer(self, prompt):
        return ask(prompt, self.score)


@dataclass(slots=True)
class Slotted:
    score: float


class Options(BaseModel):
    score: float


def with_state(score):
    calls, cache, log, ticket, totals = 0, {}, {"prompts": []}, count(), np.zeros(1)
    client, usage = Client(score), SimpleNamespace(tokens=0)

    def model(prompt):
        nonlocal calls
        calls += next(ticket)
        totals[0] += 1
        usage.tokens += len(prompt)
        log["prompts"].append(prompt)
        if prompt not in cache:
            cache[prompt] = client(prompt)
        return cache[prompt]

    return model


def cached(cache, score, prompt):
    text = ask(prompt, score)
    cache[prompt] = text


MAKERS = {
    "closure": closure,
    "global": in_a_notebook,
    "default": lambda score: lambda prompt, score=score: ask(prompt, score),
    "partial": lambda score: partial(ask, score=score),
    "partial with a cache": lambda score: partial(cached, {}, score),
    "decorated": lambda score: lru_cache(closure(score)),
    "object": Client,
    "method": lambda score: Client(score).answer,
    "dict": lambda score: closure({"options": [score]}),
    "set": lambda score: closure({"a", "b", score}),
    "array": lambda score: closure(np.array([score])),
    "path": lambda score: closure(Path(f"{score}.gguf")),
    "dataclass": lambda score: closure(Slotted(score)),
    "pydantic": lambda score: closure(Options(score=score)),
    "own function": lambda score: closure(ask if score > 0 else cached),
    "library function": lambda score: closure(max if score > 0 else min),
    "one line": lambda score: (lambda prompt: "up") if score > 0 else (lambda prompt: "down"),
    "state": with_state,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_bound_setting_makes_another_model_and_being_used_does_not(make):
    used = make(0.5)
    for prompt in "abc":
        used(prompt)
    assert function_hash(used) == function_hash(make(0.5)) != function_hash(make(-0.5))


def test_a_function_that_binds_nothing_is_known_by_its_source_alone():
    def plain(prompt):
        return json.dumps(prompt)

    assert function_hash(plain) == sha256(inspect.getsource(plain).encode()).hexdigest()
