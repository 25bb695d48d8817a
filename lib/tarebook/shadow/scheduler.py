"""Scheduler entries that fire at an exchange's own time, whatever the machine's time zone."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
import zlib
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values

from tarebook import clock
from tarebook.calendar import NYSE, get_calendar
from tarebook.data.scores import series_read
from tarebook.errors import TarebookError
from tarebook.shadow.live import BEFORE_CLOSE
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import last_promoted
from tarebook.workspace.spec import SpecFile

KEYS_FILE = "~/.config/tarebook/env"
# Any two time zones differ by a whole number of ticks. A cycle is tried again one tick later.
TICK = timedelta(minutes=15)
COLLECT_BEFORE = timedelta(hours=1)
PROTECTED_ON_MACOS = ("Documents", "Desktop", "Downloads", "Library/Mobile Documents")
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class ScheduledJob(NamedTuple):
    """`days` are ISO weekdays and `times` are HH:MM, both in `zone`."""

    name: str
    arguments: list[str]
    zone: str
    days: list[int]
    times: list[str]


def read_keys(path: str = KEYS_FILE) -> dict[str, str]:
    """The NAME=value lines of a keys file, if it exists. `$`, `&` and spaces are plain text."""
    try:
        values = dotenv_values(Path(path).expanduser(), interpolate=False, encoding="utf-8-sig")
    except UnicodeError:
        raise TarebookError(f"Cannot read {path}. Save it as UTF-8 text.") from None
    return {name: value for name, value in values.items() if value}


def folder_warnings(workspace: Workspace) -> list[str]:
    """For each place that a job needs and macOS would keep it out of, what to do."""
    needed = {"workspace": workspace.root, "Python": Path(sys.prefix)}
    needed |= {"TAREBOOK_HOME": workspace.home} if "TAREBOOK_HOME" in os.environ else {}
    return [
        f"Your {what} is in ~/{folder}, which macOS does not let scheduled jobs read. "
        "Move it, to ~/tarebook for example, and run `tarebook schedule` again."
        for what, path in needed.items()
        for folder in PROTECTED_ON_MACOS
        if sys.platform == "darwin"
        and path.resolve().is_relative_to(Path.home().resolve() / folder)
    ]


def is_installed(job: ScheduledJob, workspace: Workspace) -> bool:
    """Whether some scheduler has the job exactly as `tarebook schedule` would print it now."""

    def saved(files: dict[str, str]) -> bool:
        paths = {Path(name).expanduser(): text for name, text in files.items()}
        return all(x.is_file() and x.read_text().split() == paths[x].split() for x in paths)

    enabled = Path(f"~/.config/systemd/user/timers.target.wants/{job.name}.timer").expanduser()
    if saved(launchd(job, workspace)) or (saved(systemd(job, workspace)) and enabled.exists()):
        return True
    if not shutil.which("crontab"):
        return False
    (line,) = cron(job, workspace).values()
    table = subprocess.run(["crontab", "-l"], capture_output=True, text=True).stdout
    return line.strip() in table.splitlines()


def plan_jobs(
    workspace: Workspace, specs: list[SpecFile], analyze: list[str]
) -> list[ScheduledJob]:
    """Each exchange's cycle, the paper run of a promoted spec, and the collection of scores."""
    # Named after the folder, so that two workspaces' jobs do not replace each other.
    prefix = f"tarebook-{zlib.crc32(bytes(workspace.root)):08x}"
    commands = ["shadow", "paper"] if last_promoted(workspace) else ["shadow"]
    scores = [(["--spec", x.name], x.spec.calendar) for x in specs if series_read(x.spec)]
    scores += [(analyze, NYSE)] if analyze else []
    cycles = [
        _job(f"{prefix}-{command}-{code}", [command], code, [timedelta(0), TICK])
        for command in commands
        for code in sorted({file.spec.calendar for file in specs} or {NYSE})
    ]
    return cycles + [
        _job(f"{prefix}-scores-{number}", ["analyze", *words], code, [-COLLECT_BEFORE])
        for number, (words, code) in enumerate(scores, 1)
    ]


def _job(name: str, arguments: list[str], code: str, offsets: Iterable[timedelta]) -> ScheduledJob:
    """A job at `offsets` from each time at which a cycle falls due in the coming two years."""
    closes, zone, now = get_calendar(code).closes, get_calendar(code).zone, clock.now()
    assert closes is not None
    due = closes[(closes > now) & (closes < now + timedelta(730))].tz_convert(zone) - BEFORE_CLOSE
    times = {time for offset in offsets for time in (due + offset).ceil(TICK).strftime("%H:%M")}
    return ScheduledJob(
        name, arguments, zone, sorted({day + 1 for day in due.day_of_week}), sorted(times)
    )


def systemd(job: ScheduledJob, workspace: Workspace) -> dict[str, str]:
    script = _script(job, workspace).replace("\\", "\\\\").replace('"', '\\"')
    script = script.replace("%", "%%").replace("$", "$$")
    days = ",".join(_DAYS[day - 1] for day in job.days)
    times = "".join(f"OnCalendar={days} {time} {job.zone}\n" for time in job.times)
    timer = f"[Timer]\n{times}AccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n"
    unit, about = f"~/.config/systemd/user/{job.name}", f"[Unit]\nDescription={job.name}\n\n"
    return {
        f"{unit}.service": f'{about}[Service]\nType=oneshot\nExecStart=/bin/sh -c "{script}"\n',
        f"{unit}.timer": f"{about}{timer}",
    }


def cron(job: ScheduledJob, workspace: Workspace) -> dict[str, str]:
    script = _guarded(job, workspace).replace("%", r"\%")
    return {f"crontab, for {job.name}": f"*/{TICK.seconds // 60} * * * * {script}\n"}


def launchd(job: ScheduledJob, workspace: Workspace) -> dict[str, str]:
    entry = {
        "Label": job.name,
        "ProgramArguments": ["/bin/sh", "-c", _guarded(job, workspace)],
        "StartCalendarInterval": [{"Minute": x} for x in range(0, 60, TICK.seconds // 60)],
    }
    return {f"~/Library/LaunchAgents/{job.name}.plist": plistlib.dumps(entry).decode()}


def _guarded(job: ScheduledJob, workspace: Workspace) -> str:
    """cron and launchd know only local time, so they tick all day and the shell picks the hour."""
    days, slots = "".join(map(str, job.days)), []
    for time in job.times:
        hour, minute = map(int, time.split(":"))
        # A tick that starts up to five minutes late still counts.
        slots.append(f"[{days}]-{hour:02}:{minute // 10}[{minute % 10}-{minute % 10 + 4}]")
    log = shlex.quote(str(workspace.home / "schedule.log"))
    action = (
        f"mkdir -p {shlex.quote(str(workspace.home))}; ({_script(job, workspace)}) >> {log} 2>&1"
    )
    return f"case $(TZ={job.zone} date +%u-%H:%M) in {'|'.join(slots)}) {action};; esac"


def _script(job: ScheduledJob, workspace: Workspace) -> str:
    command = shlex.join([sys.executable, "-m", "tarebook", *job.arguments])
    if "TAREBOOK_HOME" in os.environ:
        command = f"TAREBOOK_HOME={shlex.quote(str(workspace.home))} {command}"
    script = f"cd {shlex.quote(str(workspace.root))} && TAREBOOK_KEYS_FILE={KEYS_FILE} {command}"
    if not script.isprintable():
        raise TarebookError(f"No scheduler can hold the line break in {script!r}.")
    return script


# How each scheduler's files are written, and what to do with them.
SCHEDULERS = {
    "systemd": (systemd, "Save each file, then `systemctl --user enable --now` each timer."),
    "cron": (cron, "Add these lines with `crontab -e`."),
    "launchd": (launchd, "Save each file, then `launchctl load` it."),
}
