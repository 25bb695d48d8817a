"""Run analysts over symbols and dates, and store what they conclude."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import groupby, islice
from math import isnan
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tarebook.agents.analysts import cases
from tarebook.agents.calls import DryRun
from tarebook.agents.evidence.archive import Archive
from tarebook.agents.fusion import fuse
from tarebook.agents.hearing import Call
from tarebook.agents.known import Known
from tarebook.agents.masking import Mask, listed_names
from tarebook.agents.models import consult, with_inputs
from tarebook.agents.opinions import Case, Opinion
from tarebook.agents.tally import Tally
from tarebook.data.scores import ScoreSeries, read_scores, save_opinions
from tarebook.market.market import Market
from tarebook.market.view import Feed
from tarebook.progress import progress
from tarebook.workspace.agent_settings import read_agent_settings
from tarebook.workspace.folders import Workspace
from tarebook.workspace.trial_ledger import Ledger
from tarebook.workspace.trials import LEDGER_FILE

SIMULATED = "simulated"
WORKERS = 4
CASES_A_SAVE = 1000
DAYS_TO_PRICE = 5


class Cost(NamedTuple):
    calls: int
    likely_usd: float
    worst_usd: float

    def __str__(self) -> str:
        dollars = f"${self.likely_usd:.4f} likely, ${self.worst_usd:.4f} at worst"
        if isnan(self.likely_usd):
            dollars = "the price is unknown, so add it under [prices] in research/llm.toml"
        return f"About {self.calls:,} new model calls: {dollars}."


class Analysis:
    """`series` are answered in order. Afterwards `latest` has each symbol's last opinions."""

    def __init__(
        self,
        workspace: Workspace,
        market: Market,
        archive: Archive,
        days: Sequence[date],
        series: Iterable[ScoreSeries],
    ) -> None:
        market.until(days[-1]).require_sound()
        self.workspace, self.market, self.archive, self.days = workspace, market, archive, days
        if market.simulated:
            # Scores of made-up prices must never answer for a real symbol of the same name.
            series = [replace(one, tag=SIMULATED) for one in series]
        self.series = list({one.name: one for one in series}.values())
        self.settings = read_agent_settings(workspace)
        self.tallies = {one.name: Tally() for one in self.series}
        self.latest: dict[str, dict[str, Opinion]] = {}
        self.has_models = any(one.model for one in self.series)
        self._masks = {name: self._mask(name) for name in market.symbols if self.has_models}

    def cost(self) -> Cost:
        """What the calls that are not on record would cost, scaled up from a few of the days."""
        dry_run = DryRun(self.settings.max_tokens)
        # Counted from the end, since new dates are usually added there.
        sample = self.days[:: -max(len(self.days) // DAYS_TO_PRICE, 1)][::-1]
        for day, batch in groupby(self._cases(sample), attrgetter("day")):
            stored = self._stored(day, day)
            for case in batch:
                self._answer(case, stored, dry_run)
        calls, likely, worst = (part * len(self.days) / len(sample) for part in dry_run.totals())
        return Cost(round(calls), likely, worst)

    def run(self, call: Call) -> None:
        """Scores are saved as they come, and one that is already stored is kept."""
        waiting = self._cases(self.days)
        size = 10 * WORKERS if self.has_models else CASES_A_SAVE
        with ThreadPoolExecutor(WORKERS) as pool:
            while batch := list(islice(waiting, size)):
                stored, rows = self._stored(batch[0].day, batch[-1].day), []
                answer = partial(self._answer, stored=stored, call=call)
                answers = pool.map(answer, batch) if self.has_models else map(answer, batch)
                for case, opinions in zip(batch, answers, strict=True):
                    old = stored[case.symbol, case.day]
                    self.latest[case.symbol] = opinions | old
                    for name, opinion in opinions.items():
                        self.tallies[name].add(old.get(name, opinion))
                        if name in old:
                            self.tallies[name].outdated += _differs(old[name], opinion)
                        else:
                            where = {"series": name, "symbol": case.symbol, "day": case.day}
                            rows.append(where | opinion.as_row())
                self._enter_trials(batch[0].day, batch[-1].day)
                save_opinions(self.workspace, self.series, rows)

    def _enter_trials(self, first: str, last: str) -> None:
        """Whoever can read a prompt's scores can choose by them, so it counts from its first."""
        ledger, market = Ledger(self.workspace.home / LEDGER_FILE), self.market
        for one in self.series:
            if one.model and one.role != "probe" and self.tallies[one.name].answers:
                ledger.record_series(one.name, market.symbols, market.simulated, first, last)

    def _cases(self, days: Sequence[date]) -> Iterator[Case]:
        feed = Feed(self.market)
        rows = self.market.dates.searchsorted(np.array(days, "M8[D]"))
        for view in progress((feed.view(int(row)) for row in rows), len(rows), "Dates"):
            yield from cases(Known(view, self.archive, self.market.calendar))

    def _stored(self, first: str, last: str) -> dict[tuple[str, str], dict[str, Opinion]]:
        stored: dict[tuple[str, str], dict[str, Opinion]] = defaultdict(dict)
        for one in self.series:
            rows = read_scores(self.workspace, one.name, "*", first, last)
            for row in rows.to_dict("records"):
                stored[row["symbol"], row["day"]][one.name] = Opinion.from_row(row)
        return stored

    def _answer(
        self, case: Case, stored: dict[tuple[str, str], dict[str, Opinion]], call: Call
    ) -> dict[str, Opinion]:
        opinions: dict[str, Opinion] = {}
        old = stored.get((case.symbol, case.day), {})
        for one in self.series:
            if not one.model:
                opinions[one.name] = case.views.get(one.role) or fuse(case.views)
            elif one.name in old:
                opinions[one.name] = old[one.name]
            else:
                inputs = {each.role: opinions[each.name] for each in with_inputs(one)[:-1]}
                opinions[one.name] = consult(one, case, self._masks[case.symbol], call, inputs)
        return opinions

    def _mask(self, symbol: str) -> Mask:
        filed = [record.item for record in self.archive.known("name", symbol, "9")]
        return Mask(symbol, [*self.settings.names.get(symbol, ()), *filed, *listed_names(symbol)])


def _differs(stored: Opinion, now: Opinion) -> bool:
    """Vendors' prices differ in the last digits, which is no reason for a new series."""
    return now.score is not None and abs(now.score - (stored.score or 0)) > 0.01
