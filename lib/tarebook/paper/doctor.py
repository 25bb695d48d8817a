"""Check all that a first forward day depends on. No book, order or alert is touched."""

import os
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from tarebook import clock
from tarebook.calendar import Calendar, get_calendar
from tarebook.data.costs import alpaca, quotes
from tarebook.data.specs import load_plan, needs
from tarebook.data.yahoo import client as yahoo
from tarebook.errors import TarebookError
from tarebook.harness.freezing.freeze import require_frozen
from tarebook.harness.plan import Plan
from tarebook.paper.broker import Broker
from tarebook.paper.ibkr import ADDRESS_VARIABLE
from tarebook.paper.journal import read_journal
from tarebook.paper.settings import QUICK_RETRY_SECONDS, SETTINGS_FILE, open_broker
from tarebook.shadow import alerts, scheduler, store
from tarebook.shadow.forward import enrolled
from tarebook.text import counted, listed
from tarebook.workspace.events import how_to_delist, read_events
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import ACTIVE, HALTED, current_mode

OK, WARNING, PROBLEM = "ok", "warning", "problem"
MAX_CLOCK_ERROR = timedelta(minutes=1)
# A fund's NAV for one day is posted by the next.
MAX_DAYS_BEHIND = 2
JOB_VARIABLES = (*alpaca.KEY_VARIABLES, ADDRESS_VARIABLE, alerts.WEBHOOK, alerts.HEARTBEAT)
SET_THE_CLOCK = "Turn on automatic time in the system's settings."


class Diagnosis(NamedTuple):
    """A PROBLEM would stop or spoil a day. A WARNING is for the user to weigh."""

    check: str
    state: str
    text: str
    fix: str = ""


Findings = Iterator[tuple[str, ...]]


class Doctor:
    """Each check yields (state, text) or (state, text, fix). One that fails stops no other."""

    def __init__(self, workspace: Workspace, broker: str | None) -> None:
        self.workspace, self.broker_name = workspace, broker
        self.plans: list[Plan] = []
        self.clock_error: timedelta | None = None

    def examine(self) -> Iterator[Diagnosis]:
        checks: dict[str, Callable[[], Findings]] = {
            "keys": self._keys,
            "specs": self._specs,
            "Yahoo": self._yahoo,
            "quotes": self._quotes,
            "broker": self._broker,
            "schedule": self._schedule,
            "alerts": self._alerts,
            "clock": self._clock,
        }
        for name, check in checks.items():
            try:
                yield from (Diagnosis(name, *found) for found in check())
            except (TarebookError, OSError) as error:
                yield Diagnosis(name, PROBLEM, str(error))

    def _keys(self) -> Findings:
        """The later checks then use the keys that a scheduled job would."""
        saved, path = scheduler.read_keys(), Path(scheduler.KEYS_FILE).expanduser()
        shell_only = [x for x in JOB_VARIABLES if os.environ.get(x) and x not in saved]
        os.environ.update(saved)
        if shell_only:
            text = f"Scheduled jobs will not see {', '.join(shell_only)}, set only in this shell."
            yield PROBLEM, text, f"Add each to {scheduler.KEYS_FILE}, as NAME=value."
        if saved and path.stat().st_mode & 0o077:
            yield WARNING, "Other users may read the keys file.", f"Run `chmod 600 {path}`."
        if not shell_only:
            yield OK, f"{scheduler.KEYS_FILE} sets {', '.join(saved) or 'nothing'}."

    def _specs(self) -> Findings:
        mode = current_mode(self.workspace)
        names = {Path(path).stem for path in enrolled(self.workspace)} | {mode.spec} - {""}
        if not names:
            yield PROBLEM, "No spec runs forward.", "Give one `shadow = true`, and freeze it."
        for name in sorted(names):
            try:
                self.plans.append(plan := load_plan(name))
                require_frozen(plan)
                yield OK, f"{name} is frozen, and has not changed."
            except TarebookError as error:
                yield PROBLEM, str(error)
        if mode.mode == HALTED:
            yield WARNING, mode.lines[0]

    def _tickers(self, plans: list[Plan]) -> dict[str, str]:
        """Today's ticker of each symbol that has not been delisted."""
        events = read_events(self.workspace)
        symbols = (x for plan in plans for x in needs(plan)[0] if x not in events.delisted)
        return {symbol: events.ticker(symbol) for symbol in symbols}

    @cached_property
    def _calendar(self) -> Calendar:
        return get_calendar(self.plans[0].file.spec.calendar) if self.plans else get_calendar()

    @cached_property
    def _replies(self) -> tuple[dict[str, yahoo.Chart], dict[str, str]]:
        tickers = self._tickers(self.plans)
        navs = (nav for x in self.plans for fund, nav in needs(x)[1].items() if fund in tickers)
        return yahoo.fetch([*tickers.values(), *navs], period="5d")

    def _yahoo(self) -> Findings:
        (replies, failures), tickers = self._replies, self._tickers(self.plans).values()
        last_close = self._calendar.last_closed_day(clock.now())
        days = self._calendar.between(last_close - 30, last_close)
        last = {name: reply.bars["close"].dropna().index[-1] for name, reply in replies.items()}
        behind = [name for name, day in last.items() if day < days[-MAX_DAYS_BEHIND - 1]]
        gone = [name for name, reason in failures.items() if reason in yahoo.GONE] + behind
        if symbols := [name for name in gone if name in tickers]:
            text = f"Yahoo has no recent prices for {', '.join(symbols)}."
            yield PROBLEM, text, f"Check the spelling. {how_to_delist(symbols[0])}"
        if navs := [name for name in gone if name not in tickers]:
            text = f"Yahoo has no recent NAV under {', '.join(navs)}, so no discount is known."
            yield PROBLEM, text, "Correct nav_tickers in the universe, and freeze the spec again."
        if unanswered := {name: why for name, why in failures.items() if name not in gone}:
            text = f"{listed(unanswered)}: {next(iter(unanswered.values()))}."
            yield PROBLEM, text, "Check the network, or wait a few minutes."
        if sound := len(replies) - len(behind):
            yield OK, f"Recent prices came for {counted(sound, 'ticker')}."

    def _quotes(self) -> Findings:
        if not alpaca.keys():
            fix = f"To measure them, set {' and '.join(alpaca.KEY_VARIABLES)}, which are free."
            yield WARNING, "Fills will be at Yahoo's last price, with estimated costs.", fix
            return
        tickers = list(self._tickers(self.plans).values())
        found, now = quotes.alpaca_quotes(tickers), clock.now()
        judged = {x: found[x].judged(now, self._calendar).problem for x in found if self._in_hours}
        if lacking := [name for name in tickers if name not in found or judged.get(name)]:
            yield WARNING, f"With no usable quote at Alpaca, {listed(lacking)} will use Yahoo's."
        else:
            when = "" if self._in_hours else " The market is closed, so they were not judged."
            yield OK, f"Alpaca quotes {counted(len(tickers), 'symbol')}.{when}"

    def _broker(self) -> Findings:
        mode = current_mode(self.workspace)
        chosen = self.broker_name or (self.workspace.research / SETTINGS_FILE).exists()
        if not (mode.spec or chosen or alpaca.keys()):
            yield OK, "No spec is promoted, so none is needed yet."
            return
        with open_broker(self.workspace, self.broker_name, QUICK_RETRY_SECONDS) as broker:
            account = broker.account()
            if then := broker.now():
                self.clock_error = clock.now() - then
            with read_journal(store.book_path(self.workspace, mode.spec, store.PAPER)) as journal:
                last = journal.last_check()
            if account.blocked or (last is None and account.cash <= account.short_proceeds):
                text = f"Account {account.number} is blocked, or has no US dollars to spend."
                yield PROBLEM, text, "Put that right at the broker."
            elif last and last.account != account.number:
                text = f"This is account {account.number}, but the book trades {last.account}."
                yield PROBLEM, text, "Use its keys, and name its broker in research/paper.toml."
            else:
                yield OK, f"Paper account {account.number} has ${account.cash:,.2f} in cash."
            if mode.mode == ACTIVE:
                yield from self._tradable(broker, mode.spec)

    def _tradable(self, broker: Broker, spec: str) -> Findings:
        plans = [plan for plan in self.plans if plan.file.name == spec]
        tickers = self._tickers(plans).values()
        if unlisted := [name for name in tickers if not broker.share_step(name)]:
            yield WARNING, f"The broker does not trade {listed(unlisted)}, so none will be bought."
        sells_short = any(plan.settings.limits.max_short for plan in plans)
        if sells_short and not any(map(broker.can_short, tickers)):
            fix = "Allow short sales in the account's settings. They need $2,000 of equity."
            yield PROBLEM, "The account can borrow none of the names that the spec may short.", fix

    def _schedule(self) -> Findings:
        yield from ((PROBLEM, text) for text in scheduler.folder_warnings(self.workspace))
        jobs = scheduler.plan_jobs(self.workspace, [plan.file for plan in self.plans], [])
        missing = [job for job in jobs if not scheduler.is_installed(job, self.workspace)]
        if missing:
            names = ", ".join(f"`tarebook {' '.join(job.arguments)}`" for job in missing)
            text = f"No up-to-date job is installed for {names}."
            yield PROBLEM, text, "Run `tarebook schedule`, and do what its first line says."
        else:
            yield OK, f"{counted(len(jobs), 'job')} installed."

    def _alerts(self) -> Findings:
        lost = {alerts.WEBHOOK: "a failed run", alerts.HEARTBEAT: "a machine that is off"}
        for name, what in lost.items():
            if not (address := os.environ.get(name)):
                yield WARNING, f"Nobody will hear of {what}.", f"Set {name}."
                continue
            try:
                # Only its host is asked, since calling the address would post or count as a cycle.
                host = urlsplit(address)._replace(path="/", query="", fragment="").geturl()
                requests.head(host, timeout=alerts.TIMEOUT_SECONDS)
                yield OK, f"The host of {name} answers."
            except (requests.RequestException, ValueError) as error:
                # The address is a secret, and an error's own text would quote it.
                text = f"The host of {name} did not answer ({type(error).__name__})."
                yield PROBLEM, text, "Check the address, which starts with https://."

    def _clock(self) -> Findings:
        if (error := self.clock_error) is not None:
            if abs(error) > MAX_CLOCK_ERROR:
                text = f"The clock is {error.total_seconds():+,.0f} seconds from the broker's."
                yield PROBLEM, text, SET_THE_CLOCK
            else:
                yield OK, "The clock agrees with the broker's."
            return
        trades = [reply.last_time for reply in self._replies[0].values() if reply.last_time]
        age = clock.now() - max(trades) if trades else None
        if age is None:
            yield WARNING, "Neither a broker nor Yahoo gave a time to check the clock by."
        elif age < -MAX_CLOCK_ERROR or (self._in_hours and age > quotes.MAX_QUOTE_AGE):
            text = f"The clock is {age.total_seconds():+,.0f} seconds from Yahoo's newest trade."
            yield PROBLEM, text, SET_THE_CLOCK
        else:
            yield OK, "The clock fits Yahoo's newest trade. Out of hours, that proves little."

    @property
    def _in_hours(self) -> bool:
        opens, closes = self._calendar.opens, self._calendar.closes
        assert opens is not None and closes is not None
        return bool(opens.searchsorted(clock.now(), "right") > closes.searchsorted(clock.now()))
