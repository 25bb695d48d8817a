"""A loopback model provider that speaks all three SDKs' protocols and keeps its own bill."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GOOGLE = "google:scripted"
FREE = "openrouter:scripted:free"
PAID = "anthropic:scripted"
LOCAL = "local:scripted"
KEY = "stand-in-secret-key"
# What the stand-in charges, in dollars per million tokens.
INPUT_RATE, OUTPUT_RATE = 1.0, 5.0
ENDINGS = {
    "anthropic": {"ok": "end_turn", "cut_off": "max_tokens", "blocked": "refusal"},
    "google": {"ok": "STOP", "cut_off": "MAX_TOKENS", "blocked": "SAFETY"},
    "openai": {"ok": "stop", "cut_off": "length", "blocked": "content_filter"},
}


def configure(workspace, chain, *, cap=None, top="", extra=""):
    """Write research/llm.toml, with PAID at the stand-in's rates and Google on its free tier."""
    lines = [
        f"monthly_cap_usd = {cap}" if cap is not None else "",
        f"google_free_tier = true\n{top}",
        f'[prices."{PAID}"]\ninput = {INPUT_RATE}\noutput = {OUTPUT_RATE}',
        "[requests_per_minute]\ngoogle = 100000\nopenrouter = 100000",
        f"[chains]\ndefault = {json.dumps(chain)}\n{extra}",
    ]
    (workspace.research / "llm.toml").write_text("\n".join(lines))


@dataclass
class Scripted:
    text: str = "A scripted reply."
    ending: str = "ok"
    status: int = 200
    body: dict | bytes | None = None  # sent as it is, in place of a reply
    tokens: tuple[int, int] | None = None  # in and out; by default a token for four characters
    billed: bool | None = None  # by default, if the status is 200
    delay: float = 0.0
    trickle: float = 0.0  # seconds of white space before the reply
    hang_up: bool = False
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    api: str
    model: str
    prompt: str
    max_tokens: int
    body: dict
    headers: dict


class Provider:
    def __init__(self):
        self.requests = []
        self.bill_usd = 0.0
        self.answer = lambda request: Scripted()  # once the queue is empty
        self._queue = deque()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket.listen(128)
        self._server.provider = self
        url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
            "OPENROUTER_BASE_URL": f"{url}/api/v1",
            "OPENAI_BASE_URL": f"{url}/v1",
            **dict.fromkeys(("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY"), KEY),
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def point(self, monkeypatch):
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("tarebook.llm.guard.sleep", lambda seconds: time.sleep(0.01))

    def queue(self, *replies):
        self._queue.extend(replies)

    def _serve(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self._queue.popleft() if self._queue else self.answer(request)
            reply = Scripted(reply) if isinstance(reply, str) else reply
            usual = len(request.prompt) // 4 + 1, min(len(reply.text) // 4 + 1, request.max_tokens)
            tokens = reply.tokens or usual
            billed = reply.status == 200 if reply.billed is None else reply.billed
            if billed and request.api == "anthropic":
                self.bill_usd += (tokens[0] * INPUT_RATE + tokens[1] * OUTPUT_RATE) / 1e6
        return reply, _body(request, reply, *tokens) if reply.body is None else reply.body


class Clock:
    """Stands still but for the guard's sleeps. It starts late in a month, where the projection is
    close to the spend.
    """

    def __init__(self, monkeypatch):
        self.time, self.slept = datetime(2027, 4, 30, 12, tzinfo=UTC), []
        monkeypatch.setattr("tarebook.clock.now", lambda: self.time)
        monkeypatch.setattr("tarebook.llm.guard.sleep", self.sleep)

    def set(self, text):
        self.time = datetime.fromisoformat(text).replace(tzinfo=UTC)

    def sleep(self, seconds):
        self.slept.append(seconds)
        self.time += timedelta(seconds=seconds)


class FreeTier:
    """A Provider's `answer` with OpenRouter's free limits, against which failures count too.

    It has 20 requests a minute and 50 a UTC day, and its host is busy for every `busy`th.
    """

    def __init__(self, clock, answer, busy=0):
        self.clock, self.answer, self.busy = clock, answer, busy
        self.times, self.answered, self.over_limit = [], [], []

    def __call__(self, request):
        self.times.append(now := self.clock.time)
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        limits = ("day", 50, midnight, 86_400), ("min", 20, now - timedelta(seconds=60), 120)
        for name, most, since, length in limits:
            if sum(time >= since for time in self.times) > most:
                self.over_limit.append(name)
                reset = {"X-RateLimit-Reset": f"{(since.timestamp() + length) * 1000:.0f}"}
                error = {"code": 429, "message": f"Rate limit exceeded: free-models-per-{name}."}
                return Scripted(
                    status=429, body={"error": error | {"metadata": {"headers": reset}}}
                )
        if self.busy and len(self.times) % self.busy == 0:
            return Scripted("Temporarily rate-limited upstream.", status=429)
        self.answered.append(request.prompt)
        return self.answer(request)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        # A client that is killed leaves half a request, or never reads its reply.
        with suppress(ConnectionError, json.JSONDecodeError):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            reply, body = self.server.provider._serve(_seen(self.path, sent, dict(self.headers)))
            time.sleep(reply.delay)
            if reply.hang_up:
                return
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json")
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            for _ in range(round(reply.trickle / 0.05)):
                self.wfile.write(b" ")
                time.sleep(0.05)
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())


def _seen(path, body, headers):
    if path.endswith(":generateContent"):
        model = path.split("/models/")[1].removesuffix(":generateContent")
        prompt = body["contents"][0]["parts"][0]["text"]
        limit = body["generationConfig"]["maxOutputTokens"]
        return Seen("google", model, prompt, limit, body, headers)
    api = "anthropic" if path.endswith("/messages") else "openai"
    prompt = body["messages"][0]["content"]
    return Seen(api, body["model"], prompt, body["max_tokens"], body, headers)


def _body(request, reply, tokens_in, tokens_out):
    if reply.status != 200:
        return {"error": {"code": reply.status, "message": reply.text}}
    ending = ENDINGS[request.api][reply.ending]
    if request.api == "anthropic":
        return {
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": [{"type": "text", "text": reply.text}],
            "stop_reason": ending,
            "usage": {"input_tokens": tokens_in, "output_tokens": tokens_out},
        }
    if request.api == "google":
        return {
            "modelVersion": request.model,
            "candidates": [{"content": {"parts": [{"text": reply.text}]}, "finishReason": ending}],
            "usageMetadata": {"promptTokenCount": tokens_in, "candidatesTokenCount": tokens_out},
        }
    message = {"role": "assistant", "content": reply.text}
    return {
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out},
    }
