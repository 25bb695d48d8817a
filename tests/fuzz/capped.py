"""Hold a reader to caps on processor time and memory."""

import os
import resource
import signal
import sys
from contextlib import contextmanager

import psutil
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

CPU_SECONDS = 10
MEMORY_BYTES = 1_500_000_000
LONGEST_MESSAGE = 2_000

fuzzed = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)), suppress_health_check=list(HealthCheck)
)


class OverTime(BaseException):
    """Not an Exception, so that no reader can pass it off as bad input."""


def _stop(*_):
    raise OverTime(f"over {CPU_SECONDS} s of processor time")


@contextmanager
def capped():
    """The caps are on what the block adds. A busy machine does not use up processor time."""
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, _stop)
    if sys.platform == "linux":
        most = psutil.Process().memory_info().vms + MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, limits[1]))
    # It repeats, since Python drops an exception that lands in a destructor.
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def attempt(read, *arguments, error, naming=""):
    """What `read` gives under the caps, or None if it raised a short `error` that has `naming`."""
    try:
        with capped():
            return read(*arguments)
    except error as refusal:
        message = str(refusal)
    assert naming in message and len(message) < LONGEST_MESSAGE, message[:LONGEST_MESSAGE]
    assert "memory" not in message.lower() and "alloc" not in message, message
    return None


def damaged(content, pieces, draw):
    """`content` with a few stretches replaced by some of `pieces`."""
    for _ in range(draw(st.integers(1, 4))):
        at, cut = draw(st.integers(0, len(content))), draw(st.integers(0, 12))
        content = content[:at] + draw(pieces) + content[at + cut :]
    return content
