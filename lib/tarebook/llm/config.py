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
URL_VARIABLES = {
    "google": "GOOGLE_GEMINI_BASE_URL",
    "openrouter": "OPENROUTER_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "local": "OPENAI_BASE_URL",
}
# OpenAI's SDK wants a key even for a server that has none.
NO_KEY = {"local": "none"}
LOOPBACK = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/|$)")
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
    cutoffs: dict[LinkName, date] = Field(default_factory=dict)  # read by data/scores.py
    requests_per_minute: dict[Provider, PositiveInt] = Field(default_factory=dict)

    def chain(self, task: str, pinned: str | None = None) -> list[Link]:
        names = [pinned] if pinned else self.chains.get(task, self.chains.get("default", []))
        return [self.link(name) for name in names]

    def every_link(self) -> list[Link]:
        return [self.link(name) for name in self._chained()]

    def _chained(self) -> list[str]:
        return list(dict.fromkeys(name for chain in self.chains.values() for name in chain))

    def link(self, name: str) -> Link:
        provider, _, model = _link_name(name).partition(":")
        url, key = self._endpoint(provider)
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
        return Link(name, provider, model, free, missing, self.prices.get(name), rate, url, key)

    def _endpoint(self, provider: str) -> tuple[str | None, str]:
        """A base URL and the key that belongs to it. A key never goes to another's remote URL."""
        keys = (os.environ.get(name, "").strip() for name in KEY_VARIABLES[provider])
        key = next(filter(None, keys), "")
        if provider != "openrouter":
            return os.environ.get(URL_VARIABLES[provider]) or None, key or NO_KEY.get(provider, "")
        url = os.environ.get(URL_VARIABLES[provider])
        if not url and self._openai_url_is_for_openrouter():
            return os.environ["OPENAI_BASE_URL"], key or os.environ.get(
                "OPENAI_API_KEY", ""
            ).strip()
        return url or OPENROUTER_URL, key

    def _openai_url_is_for_openrouter(self) -> bool:
        """OpenRouter has no SDK but OpenAI's, whose address a `local` link claims first."""
        url = os.environ.get("OPENAI_BASE_URL", "")
        named = [*self._chained(), *self.prices, *self.cutoffs]
        claimed = any(name.startswith("local:") for name in named)
        return url.rstrip("/") == OPENROUTER_URL or (bool(LOOPBACK.match(url)) and not claimed)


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


def _is_private(url: str | None) -> bool:
    host = ""  # a malformed URL reaches no server at all
    with suppress(ValueError):
        host = urlsplit(url or "").hostname or ""
        return not ip_address(host).is_global
    return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))
