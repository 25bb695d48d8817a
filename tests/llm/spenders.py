"""Eight processes that spend until they are refused, while this one kills and replaces them.

Run as: spenders.py SEED FLAG. Their clock passes the month's end once the file FLAG exists.
"""

import os
import random
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from tarebook import clock, llm
from tarebook.llm import guard

PROCESSES = 8
BEFORE, AFTER = datetime(2027, 1, 31, 23, 59, tzinfo=UTC), datetime(2027, 2, 1, 0, 1, tzinfo=UTC)


def spend_until_refused(chance):
    refusals = 0
    while refusals < 5:
        filler = chance.choice(["a", "\U0001f600"]) * chance.choice([10, 100, 1000, 10_000])
        prompt = f"{chance.random()} {filler}"
        if chance.random() < 0.02:
            prompt += "a" * chance.choice([150_000, 2_000_000])
        for _retry in range(3):
            try:
                llm.ask(prompt, max_tokens=chance.choice([100, 2000]))
                break
            except llm.NoReply as error:
                if error.failures[-1].outcome == "refused":
                    refusals += 1
                    break


def start(seed):
    if child := os.fork():
        return child
    spend_until_refused(random.Random(seed))
    os._exit(0)


def main(seed, flag):
    clock.now = lambda: AFTER if flag.exists() else BEFORE
    guard.RETRY_SECONDS = (0,) * len(guard.RETRY_SECONDS)
    llm.ask("Load the SDK once, before forking.")
    chance, kills = random.Random(seed), 0
    running = {start(chance.random()) for _ in range(PROCESSES)}
    while running:
        time.sleep(chance.uniform(0.02, 0.15))
        victim = chance.choice(sorted(running))
        os.kill(victim, signal.SIGKILL)
        running.remove(victim)
        status = os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1])
        if status == -signal.SIGKILL:
            kills += 1
            running.add(start(chance.random()))
        elif status:
            sys.exit(status)
    print(kills)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
