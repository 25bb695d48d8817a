import re
import sys

import pytest

from tests.fuzz import capped as caps


def test_a_reader_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(caps, "CPU_SECONDS", 0.1)
    with pytest.raises(caps.OverTime):
        caps.attempt(re.fullmatch, "(a+)+b", "a" * 99, error=Exception)


if sys.platform == "linux":

    def test_a_reader_that_takes_too_much_memory_is_stopped():
        with pytest.raises(MemoryError):
            caps.attempt(bytes, 2 * caps.MEMORY_BYTES, error=ValueError)
