import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tarebook.shadow.scheduler import is_installed, plan_jobs
from tests.shadow.books import write


@pytest.fixture
def scheduled(command, workspace, set_clock, monkeypatch, tmp_path):
    """The files of a schedule whose Python only notes how it was called."""
    set_clock("2025-01-02 09:00")
    write("research/specs/one.toml", 'shadow = true\n[[sleeve]]\nrule = "equal_weight"\n')
    script = '#!/bin/sh\necho "$TAREBOOK_KEYS_FILE $PWD $*" >> ~/calls'
    python = write(tmp_path / "a 100% 'odd' $name", script)
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    return lambda *words: list(command("schedule", *words, "--json").json["files"].values())


def test_the_systemd_timer_names_the_exchanges_zone(scheduled):
    service, timer = scheduled("systemd")
    assert [line for line in timer.splitlines() if "OnCalendar" in line] == [
        f"OnCalendar=Mon,Tue,Wed,Thu,Fri {time} America/New_York"
        for time in ("12:30", "12:45", "15:30", "15:45")
    ]
    assert "100%% " in service
    assert "$$name' -m tarebook shadow\"" in service


@pytest.mark.parametrize("scheduler", ["cron", "launchd"])
@pytest.mark.parametrize(
    ("utc", "fires"),
    [
        ("2025-03-07 20:30", True),
        ("2025-03-07 19:30", False),
        ("2025-03-10 19:34", True),
        ("2025-03-10 20:30", False),
        ("2025-03-08 20:30", False),
        ("2025-11-28 17:45", True),
    ],
)
def test_jobs_fire_by_new_york_time(scheduled, workspace, tmp_path, scheduler, utc, fires):
    (text,) = scheduled(scheduler)
    if scheduler == "cron":
        assert text.startswith("*/15 * * * * ")
        assert "%" not in text.replace(r"\%", "")
        call = ["/bin/sh", "-c", text.split(" ", 5)[5].replace(r"\%", "%")]
    else:
        call = plistlib.loads(text.encode())["ProgramArguments"]
    date = f"#!/bin/sh\nexec {shutil.which('date')} -d '{utc} UTC' \"$@\""
    write(tmp_path / "bin/date", date).chmod(0o755)
    keys = write(tmp_path / ".config/tarebook/env", "echo run as shell >> ~/calls")
    path = f"{tmp_path / 'bin'}:{os.defpath}"
    subprocess.run(call, env={"PATH": path, "HOME": tmp_path, "TZ": "Asia/Kathmandu"}, check=True)
    calls = [file.read_text() for file in tmp_path.glob("calls")]
    assert calls == [f"{keys} {workspace.root} -m tarebook shadow\n"] * fires


def test_scores_are_collected_an_hour_before(scheduled):
    spec = 'shadow = true\n[[sleeve]]\nrule = "score_pick"\nparams = { scores = "fusion" }'
    write("research/specs/scored.toml", spec)
    _, by_spec, by_hand = scheduled("cron", "--analyze", "AAPL MSFT")
    assert "-m tarebook analyze --spec scored" in by_spec
    assert "[12345]-11:3[0-4]|[12345]-14:3[0-4])" in by_spec
    assert "-m tarebook analyze AAPL MSFT" in by_hand


@pytest.mark.parametrize("saved_as", ["{}", "\ufeff{}", "export {}"])
@pytest.mark.parametrize(
    "value",
    ["https://example.invalid/x?a=1&b=2#c", "Jo Smith jo@example.invalid", "$(date)${HOME}`id`;'"],
)
def test_a_keys_file_is_text_and_never_shell(command, monkeypatch, tmp_path, saved_as, value):
    write("keys", saved_as.format(f"FROM_FILE={value}\r\n# A comment\r\nSET_ALREADY=file\r\n"))
    given = {"HOME": str(tmp_path), "TAREBOOK_KEYS_FILE": "~/keys", "SET_ALREADY": "shell"}
    monkeypatch.setattr(os, "environ", dict(given))
    assert command("--help").code == 0
    assert os.environ == given | {"FROM_FILE": value}


def test_a_keys_file_may_be_missing_but_not_unreadable(command, monkeypatch):
    monkeypatch.setenv("TAREBOOK_KEYS_FILE", "keys")
    assert command("--help").code == 0
    Path("keys").write_text("KEY=value", "utf-16")
    assert "Save it as UTF-8" in command("--help").err


@pytest.mark.parametrize(
    ("platform", "folder", "warned"),
    [("darwin", "Documents", True), ("darwin", "code", False), ("linux", "Documents", False)],
)
def test_a_folder_that_macos_keeps_from_jobs_is_named(
    command, workspace, monkeypatch, tmp_path, platform, folder, warned
):
    (tmp_path / folder).mkdir()
    monkeypatch.chdir(workspace.root.rename(tmp_path / folder / "mine"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    done = command("schedule", "cron")
    assert (done.code, "Your workspace is in ~/Documents" in done.err) == (0, warned)


@pytest.mark.parametrize("scheduler", ["systemd", "cron", "launchd"])
def test_a_job_counts_as_installed_only_as_it_would_be_printed_now(
    command, workspace, monkeypatch, tmp_path, scheduler
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (job,) = plan_jobs(workspace, [], [])
    assert not is_installed(job, workspace)
    for name, text in command("schedule", scheduler, "--json").json["files"].items():
        saved = write(Path(name).expanduser(), text)
    if scheduler == "cron":
        write(tmp_path / "bin/crontab", f"#!/bin/sh\n/bin/cat '{saved.resolve()}'").chmod(0o755)
    if scheduler == "systemd":
        assert not is_installed(job, workspace)
        write(saved.parent / "timers.target.wants" / saved.name, "")
    assert is_installed(job, workspace)
    monkeypatch.setattr(sys, "executable", "/another/python")
    assert not is_installed(job, workspace)
