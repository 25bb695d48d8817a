"""The store of every request: a row is first its reservation, then its bill and its reply."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from sqlite_utils import Database, Migrations

from tarebook import clock
from tarebook.clock import stamp
from tarebook.llm import config
from tarebook.llm.messages import Reply, Request, Tokens
from tarebook.workspace.folders import Workspace, require_workspace
from tarebook.workspace.store import open_store

FILE = "llm.sqlite"
NORMAL, CHEAPEST_ONLY, PAUSED = "normal", "haiku_only", "paused"
TIERS = {
    NORMAL: "every link may be asked",
    CHEAPEST_ONLY: "only the cheapest paid model is asked; free and local links go on",
    PAUSED: "no paid call is made; free and local links go on",
}
# Shares of the cap, spent or reserved, from which each tier holds.
CHEAPEST_ONLY_SHARE = 0.80
PAUSED_SHARE = 0.95
# One batch on the 1st is no daily habit, so a pace is taken over a week at least.
SHORTEST_PACE = timedelta(days=7)
OVERRAN = "(cost_usd > worst_usd OR output_tokens > reply_limit)"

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


@migrations()
def add_runs_and_retries(db: Database) -> None:
    for column in ("run TEXT", "retry_at TEXT", "reply_limit INTEGER"):
        db.execute(f"ALTER TABLE usage ADD COLUMN {column}")
    db.execute("CREATE INDEX by_run ON usage (run)")
    db.execute("CREATE INDEX by_retry ON usage (retry_at)")
    db.execute("DROP INDEX overruns")
    db.execute(f"CREATE INDEX overruns ON usage (link) WHERE {OVERRAN}")


def open_usage(workspace: Workspace, *, create: bool = False) -> AbstractContextManager[Database]:
    """A log that was begun and is lost is refused, since a new one would reset the cap."""
    return open_store(workspace.home / FILE, migrations, workspace=workspace, create=create)


def dollars(usd: float) -> str:
    """In cents, or finer where a sum has fractions of one."""
    return f"${usd:,.4f}".removesuffix("00")


def month_of(at: datetime) -> tuple[datetime, datetime]:
    start = datetime(at.year, at.month, 1, tzinfo=UTC)
    return start, (start + timedelta(days=31)).replace(day=1)


@dataclass(frozen=True)
class Budget:
    """A month's spend against the cap. It prints as two lines."""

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
            return PAUSED
        tight = share >= CHEAPEST_ONLY_SHARE or self.projected_usd > self.cap_usd
        return CHEAPEST_ONLY if tight else NORMAL

    def __str__(self) -> str:
        cap = f"no cap (set monthly_cap_usd in {config.FILE} to allow paid calls)"
        if self.cap_usd is not None:
            cap = f"a cap of {dollars(self.cap_usd)}"
        return (
            f"{self.month} (UTC): {dollars(self.spent_usd)} spent, {dollars(self.projected_usd)} "
            f"projected, {cap}.\nTier: {self.tier}: {TIERS[self.tier]}."
        )


def budget(db: Database, cap_usd: float | None, at: datetime) -> Budget:
    """A request that spans a month's end counts in both months, as either may bill it."""
    start, end = month_of(at)
    (spent,) = db.execute(
        "SELECT total(cost_usd) FROM usage INDEXED BY by_end WHERE ended >= ? AND started < ?",
        [stamp(start), stamp(end)],
    ).fetchone()
    projected = spent * (1 + (end - at) / max(at - start, SHORTEST_PACE))
    return Budget(f"{at:%Y-%m}", cap_usd, spent, projected)


def asked_to_wait_until(db: Database, link: config.Link, at: datetime) -> datetime:
    """The latest time that the provider has named for a retry, or else `at`."""
    query = "SELECT max(retry_at) FROM usage WHERE retry_at > ? AND link GLOB ?"
    (until,) = db.execute(query, [stamp(at), link.quota_group]).fetchone()
    return datetime.fromisoformat(until) if until else at


def requests_left_today(db: Database, link: config.Link, at: datetime) -> int:
    """Of a link with a daily quota, against which failed requests count too."""
    start, end = link.quota_day(at)
    (made,) = db.execute(
        "SELECT count(*) FROM usage WHERE started >= ? AND started < ? AND link GLOB ? "
        "AND outcome != 'unreachable'",
        [stamp(start), stamp(end), link.quota_group],
    ).fetchone()
    return 0 if asked_to_wait_until(db, link, at) >= end else max((link.per_day or 0) - made, 0)


def reply_key(request: Request, link: config.Link) -> str:
    return f"{request.hash}:{link.chosen_effort}".removesuffix(":")


def recorded(
    db: Database, settings: config.Config, request: Request, links: list[str], pinned: bool
) -> Reply | None:
    """The earliest usable reply from these links, or from the cheapest one that replaced them."""
    query = "SELECT * FROM usage WHERE hash GLOB ? AND outcome = 'ok' ORDER BY ended, id"
    for row in list(db.query(query, [f"{request.hash}*"])):
        replaced = not pinned and (row["task"], row["tier"]) == (request.task, CHEAPEST_ONLY)
        link = config.Link(row["link"], settings, request.effort)
        if (link.name in links or replaced) and row["hash"] == reply_key(request, link):
            reply = Reply(row["reply"])
            counts = {kind: row[f"{kind}_tokens"] for kind in Tokens.model_fields}
            reply.tokens = None if counts["input"] is None else Tokens(**counts)
            reply.link, reply.model = row["link"], row["model"]
            reply.first_cost_usd, reply.failures = row["cost_usd"], []
            with suppress(ValueError):
                reply.parsed = request.read(row["reply"])
                return reply
    return None


class Spending(NamedTuple):
    """`usage` has a row for each task and model; `reserved_usd` is what no provider confirmed."""

    month: Budget
    usage: list[dict[str, Any]]
    ever: bool  # whether any model was ever asked


def spending(
    workspace: Workspace | None = None, first: date | str = "", last: date | str = ""
) -> Spending:
    """This month's budget, and the usage of this month or of the UTC days `first` to `last`.

    It needs no SDK, key or network: `print(llm.spending().month)`.
    """
    workspace, at = workspace or require_workspace(), clock.now()
    cap = config.load_config(workspace).monthly_cap_usd
    days = [str(day)[:10] for day in (first or f"{at:%Y-%m}-01", last or f"{at:%Y-%m}-31")]
    tokens = (f"coalesce(sum({kind}_tokens), 0) AS {kind}_tokens" for kind in Tokens.model_fields)
    query = f"""SELECT task, link AS model, count(*) AS requests, sum(outcome != 'ok') AS failed,
        {", ".join(tokens)}, total(cost_usd) AS cost_usd,
        total(cost_usd * NOT settled) AS reserved_usd FROM usage
        WHERE ended >= ? AND substr(started, 1, 10) <= ? GROUP BY task, link ORDER BY task, link"""
    with open_usage(workspace) as db:
        return Spending(budget(db, cap, at), list(db.query(query, days)), db["usage"].count > 0)
