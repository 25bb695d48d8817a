"""research/llm.toml, and the links that it names."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from ipaddress import ip_address
from typing import Annotated, Literal, Self, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, StrictBool, model_validator

from tarebook.errors import TarebookError
from tarebook.workspace.files import Strict, read_toml
from tarebook.workspace.folders import Workspace, require_workspace

FILE = "research/llm.toml"
OPENROUTER_URL = "https://openrouter.ai/api/v1"
KEY_VARIABLES = {
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "openrouter": ("OPENROUTER_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "local": ("OPENAI_API_KEY",),
}
FREE_REQUESTS_PER_MINUTE = {"google": 15, "openrouter": 20}
# Local servers take placeholders such as "none", which are words and no secret.
SHORTEST_SECRET = 8


def _link_name(name: str) -> str:
    if not re.fullmatch(rf"({'|'.join(KEY_VARIABLES)}):[\w@/][\w.:@/+-]*", name):
        raise TarebookError(
            f"{name!r} is not a link. Write PROVIDER:MODEL, with one of {', '.join(KEY_VARIABLES)}."
        )
    return name


LinkName = Annotated[str, AfterValidator(_link_name)]
Chain = Annotated[list[LinkName], Field(min_length=1)]
Provider = Literal["google", "openrouter", "anthropic", "local"]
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


@dataclass(frozen=True)
class Link:
    name: str
    provider: str
    model: str
    free: bool
    missing: str  # why it cannot be asked, if so
    cutoff: date | None
    price: Price | None
    per_minute: int | None
    url: str | None = field(repr=False)
    key: str = field(repr=False)


class Config(Strict):
    monthly_cap_usd: Dollars | None = None
    google_free_tier: StrictBool = False
    timeout_seconds: float = Field(default=120.0, gt=0, le=1800)
    chains: dict[str, Chain] = Field(default_factory=dict)
    prices: dict[LinkName, Price] = Field(default_factory=dict)
    cutoffs: dict[LinkName, date] = Field(default_factory=dict)
    requests_per_minute: dict[Provider, PositiveInt] = Field(default_factory=dict)

    def chain(self, task: str, pinned: str | None = None) -> list[Link]:
        names = [pinned] if pinned else self.chains.get(task, self.chains.get("default", []))
        return [self.link(name) for name in names]

    def every_link(self) -> list[Link]:
        names = dict.fromkeys(name for chain in self.chains.values() for name in chain)
        return [self.link(name) for name in names]

    def link(self, name: str) -> Link:
        provider, _, model = _link_name(name).partition(":")
        url, key = _endpoint(provider)
        free = {
            "google": self.google_free_tier,
            "openrouter": model.endswith(":free"),
            "anthropic": False,
            # The same protocol reaches paid services, which must not pass as free.
            "local": name not in self.prices and _is_private(url),
        }[provider]
        missing = ""
        if provider == "local" and not url:
            missing = "set OPENAI_BASE_URL to the server's address, ending in /v1"
        elif not re.fullmatch(r"[!-~]+", key):
            missing = f"set {' or '.join(KEY_VARIABLES[provider])} to your key"
        elif not free and self.monthly_cap_usd is None:
            missing = f"it is a paid model, and {FILE} sets no monthly_cap_usd"
            if provider == "google":
                missing += " (if your key is on the free tier, set google_free_tier = true)"
        usual_rate = FREE_REQUESTS_PER_MINUTE.get(provider) if free else None
        rate = self.requests_per_minute.get(cast(Provider, provider), usual_rate)
        known = self.cutoffs.get(name), self.prices.get(name)
        return Link(name, provider, model, free, missing, *known, rate, url, key)


def load_config(workspace: Workspace) -> Config:
    path = workspace.root / FILE
    return read_toml(path, Config) if path.exists() else Config()


def links(task: str = "default") -> list[Link]:
    """A task's chain, in order."""
    return load_config(require_workspace()).chain(task)


def without_keys(text: str) -> str:
    """Servers quote a wrong key back in their errors."""
    for names in KEY_VARIABLES.values():
        for name in names:
            if len(key := os.environ.get(name, "").strip()) >= SHORTEST_SECRET:
                text = text.replace(key, f"[{name}]")
    return text


def _endpoint(provider: str) -> tuple[str | None, str]:
    """A base URL and the key that belongs to it. A key never goes to another's URL."""
    keys = (os.environ.get(name, "").strip() for name in KEY_VARIABLES[provider])
    key = next(filter(None, keys), "")
    openai_url = os.environ.get("OPENAI_BASE_URL")
    if provider == "local":
        return openai_url, key or "none"
    if provider == "openrouter":
        if not key and (openai_url or "").rstrip("/") == OPENROUTER_URL:
            return _endpoint("local")
        return os.environ.get("OPENROUTER_BASE_URL") or OPENROUTER_URL, key
    variable = "GOOGLE_GEMINI_BASE_URL" if provider == "google" else "ANTHROPIC_BASE_URL"
    return os.environ.get(variable) or None, key


def _is_private(url: str | None) -> bool:
    host = ""  # a malformed URL reaches no server at all
    with suppress(ValueError):
        host = urlsplit(url or "").hostname or ""
        return not ip_address(host).is_global
    return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))
