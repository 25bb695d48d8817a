"""Scheduler entries that fire at an exchange's own time, whatever the machine's time zone."""

import os
import plistlib
import shlex
import sys
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from tarebook.calendar import get_calendar
from tarebook.data import clock
from tarebook.errors import TarebookError
from tarebook.shadow.hours import LEAD, exchange_zone

KEYS_FILE = ".config/tarebook/env"
# Every zone is a whole number of these from every other. It also gives each cycle a second try.
TICK = timedelta(minutes=15)
COLLECT_BEFORE = timedelta(hours=1)
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class Job(NamedTuple):
    """`days` are ISO weekdays and `times` are HH:MM, both in `zone`."""

    name: str
    arguments: list[str]
    zone: str
    days: list[int]
    times: list[str]


def job(name: str, arguments: list[str], code: str, offsets: Iterable[timedelta]) -> Job:
    """A job at `offsets` from each time at which a cycle falls due in the coming two years."""
    closes, zone, now = get_calendar(code).closes, exchange_zone(code), clock.now()
    assert closes is not None
    due = closes[(closes > now) & (closes < now + timedelta(730))].tz_convert(zone) - LEAD
    times = {time for offset in offsets for time in (due + offset).ceil(TICK).strftime("%H:%M")}
    return Job(name, arguments, zone, sorted({day + 1 for day in due.day_of_week}), sorted(times))


def systemd(job: Job, root: Path, home: Path) -> dict[str, str]:
    script = _script(job, root, home).replace("\\", "\\\\").replace('"', '\\"')
    script = script.replace("%", "%%").replace("$", "$$")
    days = ",".join(_DAYS[day - 1] for day in job.days)
    times = "".join(f"OnCalendar={days} {time} {job.zone}\n" for time in job.times)
    timer = f"[Timer]\n{times}AccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n"
    unit, about = f"~/.config/systemd/user/{job.name}", f"[Unit]\nDescription={job.name}\n\n"
    return {
        f"{unit}.service": f'{about}[Service]\nType=oneshot\nExecStart=/bin/sh -c "{script}"\n',
        f"{unit}.timer": f"{about}{timer}",
    }


def cron(job: Job, root: Path, home: Path) -> dict[str, str]:
    script = _guarded(job, root, home).replace("%", r"\%")
    return {f"crontab, for {job.name}": f"*/{TICK.seconds // 60} * * * * {script}\n"}


def launchd(job: Job, root: Path, home: Path) -> dict[str, str]:
    entry = {
        "Label": job.name,
        "ProgramArguments": ["/bin/sh", "-c", _guarded(job, root, home)],
        "StartCalendarInterval": [{"Minute": x} for x in range(0, 60, TICK.seconds // 60)],
    }
    return {f"~/Library/LaunchAgents/{job.name}.plist": plistlib.dumps(entry).decode()}


def _guarded(job: Job, root: Path, home: Path) -> str:
    """cron and launchd know only local time, so they tick all day and the shell picks the hour."""
    days, slots = "".join(map(str, job.days)), []
    for time in job.times:
        hour, minute = map(int, time.split(":"))
        # A tick that starts up to five minutes late still counts.
        slots.append(f"[{days}]-{hour:02}:{minute // 10}[{minute % 10}-{minute % 10 + 4}]")
    log = shlex.quote(str(home / "schedule.log"))
    action = f"mkdir -p {shlex.quote(str(home))}; ({_script(job, root, home)}) >> {log} 2>&1"
    return f"case $(TZ={job.zone} date +%u-%H:%M) in {'|'.join(slots)}) {action};; esac"


def _script(job: Job, root: Path, home: Path) -> str:
    moved = f"TAREBOOK_HOME={shlex.quote(str(home))} " * ("TAREBOOK_HOME" in os.environ)
    command = shlex.join([sys.executable, "-m", "tarebook", *job.arguments])
    keys = f"set -a; [ -f ~/{KEYS_FILE} ] && . ~/{KEYS_FILE}"
    script = f"{keys}; cd {shlex.quote(str(root))} && {moved}{command}"
    if not script.isprintable():
        raise TarebookError(f"No scheduler can hold the line break in {root} or {job.arguments}.")
    return script
