"""A JSON server on loopback, for stand-ins to build on."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, unquote, urlsplit


class Server:
    """Use it in a `with` block. `requests` collects each request's path and query."""

    def __init__(self):
        self.requests = []
        self.down = False

    def answer(self, method, path, query, headers, body):
        """The status, and a body that is text or can be made JSON."""
        raise NotImplementedError

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.stand_in = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        stand_in, url = self.server.stand_in, urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        stand_in.requests.append((path, query))
        if stand_in.down:
            return
        status, body = stand_in.answer(self.command, path, query, self.headers, sent)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
