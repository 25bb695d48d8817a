"""research/llm.toml, and the links that it names."""

import os
import re
from contextlib import suppress
from dataclasses import InitVar, dataclass
from datetime import UTC, date, datetime, time, timedelta
from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PositiveInt, StrictBool, model_validator

from tarebook.errors import TarebookError
from tarebook.workspace.files import Strict, read_toml
from tarebook.workspace.folders import Workspace

FILE = "research/llm.toml"
OPENROUTER_URL = "https://openrouter.ai/api/v1"
KEY_VARIABLES = {
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "openrouter": ("OPENROUTER_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "local": ("OPENAI_API_KEY",),
}
URL_VARIABLES = {
    "google": "GOOGLE_GEMINI_BASE_URL",
    "openrouter": "OPENROUTER_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "local": "OPENAI_BASE_URL",
}
LOOPBACK = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/|$)")
FREE_REQUESTS_PER_MINUTE = {"google": 15, "openrouter": 20}
FREE_REQUESTS_PER_DAY = {"google": 500, "openrouter": 50}
# Models that think unless told not to, and the least effort that each takes. The first match holds.
EFFORTS = {
    r"gemini-(1|2\.0|2\.5-flash-lite)": "",
    r"gemini-3\S*-flash-lite": "minimal",
    r"gemini-|claude-[a-z]+-[5-9]|gpt-(oss|[5-9])|\bo[1-9]\b|deepseek-r|thinking": "low",
}
# No one can run these at home, so a local server that offers one is a proxy to a paid service.
HOSTED_ONLY = re.compile(r"(^|[/.])(claude-|gemini-|grok-|(chat)?gpt-[4-9]|o[1-9](-|$))", re.I)
# Local servers take placeholders such as "none", which are words and no secret.
SHORTEST_SECRET = 8


def _link_name(name: str) -> str:
    if not re.fullmatch(rf"({'|'.join(KEY_VARIABLES)}):[\w@/][\w.:@/+-]*", name):
        raise TarebookError(
            f"{name!r} is not a link. Write PROVIDER:MODEL, with one of {', '.join(KEY_VARIABLES)}."
        )
    return name


LinkName = Annotated[str, AfterValidator(_link_name)]
FunctionName = Annotated[str, Field(pattern="^python:")]
Chain = Annotated[list[LinkName], Field(min_length=1)]
Provider = Literal["google", "openrouter", "anthropic", "local"]
Effort = Literal["minimal", "low", "medium", "high", "default"]
Dollars = Annotated[float, Field(ge=0, strict=True)]


class Price(Strict):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    @model_validator(mode="after")
    def _not_zero(self) -> Self:
        if not (self.input or self.output):
            raise ValueError("a paid model cannot be priced at zero; give its real price")
        return self


class Config(Strict):
    monthly_cap_usd: Dollars | None = None
    google_free_tier: StrictBool = False
    timeout_seconds: float = Field(default=120.0, gt=0, le=1800)
    chains: dict[str, Chain] = Field(default_factory=dict)
    prices: dict[LinkName, Price] = Field(default_factory=dict)
    cutoffs: dict[LinkName | FunctionName, date] = Field(default_factory=dict)
    effort: dict[LinkName, Effort] = Field(default_factory=dict)
    longest_reply: dict[LinkName, PositiveInt] = Field(default_factory=dict)
    requests_per_minute: dict[Provider, PositiveInt] = Field(default_factory=dict)
    requests_per_day: dict[Provider, PositiveInt] = Field(default_factory=dict)

    def chain(
        self, task: str, pinned: str | None = None, effort: str | None = None
    ) -> list["Link"]:
        names = [pinned] if pinned else self.chains.get(task, self.chains.get("default", []))
        return [Link(name, self, effort) for name in names]

    def every_link(self) -> list["Link"]:
        return [Link(name, self) for name in self._chained()]

    def _chained(self) -> list[str]:
        return list(dict.fromkeys(name for chain in self.chains.values() for name in chain))

    def endpoint(self, provider: str) -> tuple[str | None, str]:
        """A base URL and the key that belongs to it. A key never goes to another's remote URL."""
        url, names = os.environ.get(URL_VARIABLES[provider]), KEY_VARIABLES[provider]
        if provider == "openrouter" and not url:
            url, other = OPENROUTER_URL, os.environ.get("OPENAI_BASE_URL", "")
            # OpenRouter is reached by OpenAI's SDK, whose address a `local` link claims first.
            named = [*self._chained(), *self.prices, *self.cutoffs]
            claimed = any(name.startswith("local:") for name in named)
            if other.rstrip("/") == url or (LOOPBACK.match(other) and not claimed):
                url, names = other, (*names, "OPENAI_API_KEY")
        keys = (os.environ.get(name, "").strip() for name in names)
        # OpenAI's SDK wants a key even for a server that has none.
        return url or None, next(filter(None, keys), "none" if provider == "local" else "")


@dataclass(unsafe_hash=True)
class Link:
    """One model at one provider, named PROVIDER:MODEL. `missing` says why it cannot be asked."""

    name: str
    config: InitVar[Config]
    pinned_effort: InitVar[str | None] = None

    def __post_init__(self, config: Config, pinned_effort: str | None) -> None:
        provider, _, model = _link_name(name := self.name).partition(":")
        self.provider, self.model = provider, model
        self.url, self.key = config.endpoint(provider)
        self.price, self.longest_reply = config.prices.get(name), config.longest_reply.get(name)
        self.free = free = {
            "google": config.google_free_tier,
            "openrouter": model.endswith(":free"),
            "anthropic": False,
            # The same protocol reaches paid services, which must not pass as free.
            "local": _is_private(self.url) and not (self.price or HOSTED_ONLY.search(model)),
        }[provider]
        self.missing = ""
        if provider == "local" and not self.url:
            self.missing = "set OPENAI_BASE_URL to the server's address, ending in /v1"
        elif not re.fullmatch(r"[!-~]+", self.key):
            self.missing = f"set {' or '.join(KEY_VARIABLES[provider])} to your key"
        elif not free and config.monthly_cap_usd is None:
            self.missing = f"it is a paid model, and {FILE} sets no monthly_cap_usd"
            if provider == "google":
                self.missing += " (if your key is on the free tier, set google_free_tier = true)"
        usual = next((level for kind, level in EFFORTS.items() if re.search(kind, model)), "")
        chosen = config.effort.get(name, "") if pinned_effort is None else pinned_effort
        self.effort = (chosen or usual).removeprefix("default")  # "" sends none
        # Any but the usual effort has recorded replies and series of its own.
        self.chosen_effort = "" if self.effort == usual else chosen
        per_minute = (FREE_REQUESTS_PER_MINUTE if free else {}) | config.requests_per_minute
        per_day = FREE_REQUESTS_PER_DAY | config.requests_per_day if free else {}
        self.per_minute, self.per_day = per_minute.get(provider), per_day.get(provider)
        # A pattern for the links that share its quota: OpenRouter's free models have one.
        self.quota_group = "openrouter:*:free" if free and provider == "openrouter" else name

    def quota_day(self, at: datetime) -> tuple[datetime, datetime]:
        """The start and end of the provider's day, which for Google is California's."""
        zone = ZoneInfo("America/Los_Angeles") if self.provider == "google" else UTC
        start = datetime.combine(at.astimezone(zone), time(), zone)
        return start.astimezone(UTC), (start + timedelta(days=1)).astimezone(UTC)


def load_config(workspace: Workspace) -> Config:
    path = workspace.root / FILE
    return read_toml(path, Config) if path.exists() else Config()


def without_keys(text: str) -> str:
    """Servers quote a wrong key back in their errors."""
    for names in KEY_VARIABLES.values():
        for name in names:
            if len(key := os.environ.get(name, "").strip()) >= SHORTEST_SECRET:
                text = text.replace(key, f"[{name}]")
    return text


def _is_private(url: str | None) -> bool:
    host = ""  # a malformed URL reaches no server at all
    with suppress(ValueError):
        host = urlsplit(url or "").hostname or ""
        return not ip_address(host).is_global
    return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))
