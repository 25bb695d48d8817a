"""The store of every request: a row is first its reservation, then its bill and its reply."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlite_utils import Database, Migrations

from tarebook.clock import stamp
from tarebook.llm.messages import Attempt, Request, Tokens
from tarebook.workspace.folders import Workspace
from tarebook.workspace.store import open_store

FILE = "llm.sqlite"
# Shares of the cap, spent or reserved, from which each tier holds.
HAIKU_ONLY_SHARE = 0.80
PAUSED_SHARE = 0.95
# One batch on the 1st is no daily habit, so a pace is taken over a week at least.
SHORTEST_PACE = timedelta(days=7)

migrations = Migrations("LLM usage store")


@migrations()
def create_usage(db: Database) -> None:
    db.execute("CREATE TABLE prompts (hash TEXT PRIMARY KEY, prompt TEXT NOT NULL)")
    db.execute(
        """CREATE TABLE usage (
            id INTEGER PRIMARY KEY, started TEXT NOT NULL, ended TEXT NOT NULL, task TEXT NOT NULL,
            link TEXT NOT NULL, model TEXT, tier TEXT, outcome TEXT NOT NULL,
            cost_usd REAL NOT NULL, worst_usd REAL NOT NULL, settled INTEGER NOT NULL DEFAULT 0,
            input_tokens INTEGER, output_tokens INTEGER, thinking_tokens INTEGER,
            cache_read_tokens INTEGER, cache_write_tokens INTEGER, latency_seconds REAL,
            hash TEXT NOT NULL REFERENCES prompts, why TEXT, reply TEXT)"""
    )
    db.execute("CREATE INDEX by_hash ON usage (hash)")
    db.execute("CREATE INDEX by_start ON usage (started)")
    db.execute("CREATE INDEX by_end ON usage (ended, started, cost_usd)")
    db.execute("CREATE INDEX overruns ON usage (link) WHERE cost_usd > worst_usd")


def open_usage(workspace: Workspace) -> AbstractContextManager[Database]:
    return open_store(workspace.home / FILE, migrations)


def dollars(usd: float) -> str:
    """In cents, or finer where a sum has fractions of one."""
    return f"${usd:,.4f}".removesuffix("00")


def month_of(time: datetime) -> tuple[datetime, datetime]:
    start = datetime(time.year, time.month, 1, tzinfo=UTC)
    return start, (start + timedelta(days=31)).replace(day=1)


@dataclass(frozen=True)
class Budget:
    month: str
    cap_usd: float | None
    spent_usd: float
    projected_usd: float

    @property
    def left_usd(self) -> float:
        return max(round((self.cap_usd or 0.0) - self.spent_usd, 12), 0.0)

    @property
    def tier(self) -> str:
        if not self.cap_usd or (share := round(self.spent_usd / self.cap_usd, 12)) >= PAUSED_SHARE:
            return "paused"
        tight = share >= HAIKU_ONLY_SHARE or self.projected_usd > self.cap_usd
        return "haiku_only" if tight else "normal"


def budget(db: Database, cap_usd: float | None, at: datetime) -> Budget:
    """A request that spans a month's end counts in both months, as either may bill it."""
    start, end = month_of(at)
    (spent,) = db.execute(
        "SELECT total(cost_usd) FROM usage INDEXED BY by_end WHERE ended >= ? AND started < ?",
        [stamp(start), stamp(end)],
    ).fetchone()
    projected = spent * (1 + (end - at) / max(at - start, SHORTEST_PACE))
    return Budget(f"{at:%Y-%m}", cap_usd, spent, projected)


def by_task_and_model(db: Database, start: datetime, end: datetime) -> list[dict[str, Any]]:
    """`reserved_usd` is the part of the cost that no provider has confirmed."""
    tokens = ", ".join(
        f"coalesce(sum({kind}_tokens), 0) AS {kind}_tokens" for kind in Tokens.model_fields
    )
    return list(
        db.query(
            f"""SELECT task, link AS model, count(*) AS requests, sum(outcome != 'ok') AS failed,
                {tokens}, total(cost_usd) AS cost_usd,
                total(cost_usd * NOT settled) AS reserved_usd
            FROM usage WHERE ended >= ? AND started < ? GROUP BY task, link ORDER BY task, link""",
            [stamp(start), stamp(end)],
        )
    )


def recorded(db: Database, request: Request, links: list[str], pinned: bool) -> Iterator[Attempt]:
    """This request's good replies from these links or their stand-in, the earliest first."""
    query = "SELECT * FROM usage WHERE hash = ? AND outcome = 'ok' ORDER BY ended, id"
    for row in list(db.query(query, [request.hash])):
        stood_in = not pinned and (row["task"], row["tier"]) == (request.task, "haiku_only")
        if row["link"] in links or stood_in:
            counts = {kind: row[f"{kind}_tokens"] for kind in Tokens.model_fields}
            tokens = None if counts["input"] is None else Tokens(**counts)
            yield Attempt(
                "ok", "", row["reply"], tokens, row["cost_usd"], row["model"], row["link"]
            )
