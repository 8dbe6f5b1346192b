"""A loopback proxy that writes down the inference requests that pass through it."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from regbisect.domain.secrets import is_secret_name
from regbisect.domain.workload import ROUTES, Body
from regbisect.errors import InputError

_HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "host", "upgrade", "expect", "te"}


class Recorder(ThreadingHTTPServer):
    """Headers and query strings are passed on, and never written: credentials travel in them."""

    def __init__(self, port: int, upstream: str, path: Path, tell: Callable[[str], None]) -> None:
        self.client = httpx.Client(
            base_url=upstream, timeout=httpx.Timeout(None, connect=10), trust_env=False
        )
        self.client.headers.clear()
        super().__init__(("127.0.0.1", port), _Relay)
        self.recorded = 0
        self.tell = tell
        self._path = path
        self._lock = threading.Lock()

    def record(self, route: str, content: bytes) -> None:
        try:
            body: Body = json.loads(content)
            if route not in ROUTES or not any(map(body.get, ("messages", "prompt", "input"))):
                return
        except (ValueError, AttributeError):
            return
        kept = {key: value for key, value in body.items() if not is_secret_name(key)}
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"path": route, "body": kept}) + "\n")
            self.recorded += 1
            self.tell(f"{self.recorded}. {route}, {len(content):,} bytes")

    def server_close(self) -> None:
        super().server_close()
        self.client.close()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Recorder

    def _relay(self) -> None:
        self.close_connection = True
        host = httpx.URL(f"//{self.headers.get('Host', 'localhost')}").host
        # We replace the Host header, so the server's own guard against DNS rebinding is ours now.
        if host not in ("localhost", "127.0.0.1") or not self.path.startswith("/"):
            self.send_error(403, "Call this proxy as http://127.0.0.1")
            return
        content = self._content()
        headers = [
            header for header in self.headers.items() if header[0].lower() not in _HOP_BY_HOP
        ]
        client = self.server.client
        request = client.build_request(self.command, self.path, headers=headers, content=content)
        try:
            response = client.send(request, stream=True)
        except httpx.HTTPError as error:
            self.server.tell(f"Cannot reach {client.base_url}: {error}. Is the server running?")
            self.send_error(502, "regbisect cannot reach the server")
            return
        if response.is_success and self.command == "POST":
            self.server.record(self.path.partition("?")[0], content)
        with suppress(httpx.HTTPError, OSError):
            self._answer(response)
        response.close()

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_OPTIONS = do_PATCH = _relay

    def _content(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, response: httpx.Response) -> None:
        chunked = "transfer-encoding" in response.headers and self.command != "HEAD"
        self.send_response_only(response.status_code)
        for name, value in response.headers.multi_items():
            if name not in _HOP_BY_HOP:
                self.send_header(name, value)
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        for data in response.iter_raw():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)
        self.wfile.write(b"0\r\n\r\n" if chunked else b"")

    def log_message(self, format: str, *args: object) -> None:
        """The default would print query strings."""


def record_until_interrupted(
    path: Path, upstream: str | None, port: int, tell: Callable[[str], None]
) -> int:
    url = _address(upstream or os.environ.get("OLLAMA_HOST") or "127.0.0.1")
    if url.host in ("127.0.0.1", "localhost") and url.port == port:
        raise InputError("The proxy would forward to itself.", "Name your server with --to.")
    if path.suffix.lower() in (".yaml", ".yml") or path.exists():
        raise InputError(f"{path} exists, or is named as YAML.", "Name a new .jsonl file.")
    try:
        recorder = Recorder(port, str(url), path, tell)
    except OSError as error:
        cause = f"Cannot listen on port {port}: {error.strerror}."
        raise InputError(cause, "Choose another with --port.") from None
    with recorder, suppress(KeyboardInterrupt):
        path.touch(mode=0o600)
        where = f"http://127.0.0.1:{recorder.server_port}"
        tell(f"Point your app at {where}; it goes on to {url.netloc.decode()}. Ctrl-C ends.")
        recorder.serve_forever(0.1)
    if not recorder.recorded:
        path.unlink()
    return recorder.recorded


def _address(text: str) -> httpx.URL:
    """As Ollama reads OLLAMA_HOST. Clients bring their own /v1."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InputError(f"{text} is not an address: {error}", "Write http://HOST:PORT.") from None
    return url.copy_with(
        host="127.0.0.1" if url.host in ("", "0.0.0.0") else url.host,
        port=url.port or (None if "://" in text else 11434),
        path=url.path.rstrip("/").removesuffix("/v1"),
    )
