"""The cap holds against the provider's own bill. LLM_SOAK_ROUNDS sets the number of rounds."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stand_ins.llm import PAID, Scripted, configure

CAP_USD = 1.0


@pytest.mark.parametrize("seed", range(int(os.environ.get("LLM_SOAK_ROUNDS", 2))))
def test_eight_processes_killed_at_random_never_pass_the_cap(workspace, provider, rows, seed):
    chance, february, crosses = random.Random(seed), workspace.root / "february", seed % 2
    january_bill = []

    def dearest(request):
        if crosses and provider.bill_usd > CAP_USD / 4 and not january_bill:
            january_bill.append(provider.bill_usd)
            february.touch()
        tokens = len(request.prompt.encode()), request.max_tokens
        faults = [{}] * 6 + [{"status": 500, "billed": True}, {"hang_up": True}, {"status": 429}]
        fault = chance.choice(faults) if len(provider.requests) > 1 else {}
        return Scripted(tokens=tokens, delay=chance.uniform(0, 0.05), **fault)

    configure(workspace, [PAID], cap=CAP_USD)
    provider.answer = dearest
    command = [sys.executable, Path(__file__).with_name("spenders.py"), str(seed), february]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    bills = [*january_bill, provider.bill_usd - sum(january_bill)]
    print(f"SOAK kills {int(done.stdout)} requests {len(provider.requests)} bill {max(bills):.4f}")
    assert int(done.stdout) > 0
    assert len(bills) == 1 + crosses
    assert CAP_USD / 10 < max(bills) <= CAP_USD
    # Only a process that died between its row and its request leaves a row with no request.
    pending = sum(row["outcome"] == "pending" for row in rows())
    assert len(rows()) - pending <= len(provider.requests) <= len(rows())
    assert sum(row["cost_usd"] for row in rows()) >= provider.bill_usd - 1e-9
