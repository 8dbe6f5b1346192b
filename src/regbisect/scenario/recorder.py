"""A loopback proxy that writes down the requests that pass through it, with their times."""

import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx

from regbisect.domain import routes
from regbisect.domain.secrets import is_secret_name
from regbisect.domain.workload import Remarks
from regbisect.errors import InputError
from regbisect.files import write_atomically

_HOP_BY_HOP = {
    "connection",
    "keep-alive",
    "transfer-encoding",
    "host",
    "upgrade",
    "expect",
    "te",
    "proxy-connection",
}
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
_USUAL_PORTS = (11434, 8080, 8000)
_PRIVATE = 0o600


class Recorder(ThreadingHTTPServer):
    """Headers and query strings are passed on, and never written: credentials travel in them."""

    request_queue_size = 1024

    def __init__(
        self, port: int, upstream: httpx.URL, path: Path, tell: Callable[[str], None]
    ) -> None:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.client = httpx.Client(
            timeout=httpx.Timeout(None, connect=10), trust_env=False, limits=limits
        )
        self.client.headers.clear()
        super().__init__(("127.0.0.1", port), _Relay)
        self.upstream, self.is_named = upstream, True
        self.tell, self.remarks = tell, Remarks()
        self.ends: list[float] = []  # when each written request ended
        self.loss: OSError | None = None
        self._written = 0
        self._path, self._lock, self._zero = path, threading.Lock(), time.perf_counter()

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def now(self) -> float:
        return round(time.perf_counter() - self._zero, 4)

    def destination(self, asked: httpx.URL) -> tuple[httpx.URL, bool] | None:
        """Returns the address to relay to, and whether it is the inference server's, or None."""
        is_ours = asked.host in _LOOPBACK and asked.port == self.server_port
        if not (is_ours or asked.host in _LOOPBACK or asked.netloc == self.upstream.netloc):
            return None
        is_server = asked.path in routes.ROUTES or asked.port in (*_USUAL_PORTS, self.upstream.port)
        if is_ours or (is_server and self.is_named):
            prefix = self.upstream.raw_path.rstrip(b"/")
            return self.upstream.copy_with(raw_path=prefix + asked.raw_path), True
        return asked, is_server

    def record(
        self, method: str, route: str, content: bytes, status: int, start: float
    ) -> int | None:
        """Returns the request's position in the file, unless it is passed over."""
        body = None
        with suppress(ValueError, RecursionError):
            body = json.loads(content)
        if method in ("GET", "HEAD", "OPTIONS"):
            self.remarks.add("status", 0, route)
        elif method != "POST" or route.startswith((*routes.MANAGING, *routes.DEFINING)):
            self.remarks.add("managing", 0, route.partition("sha256")[0])
        elif status >= 300 or not isinstance(body, dict):
            self.remarks.add("failed" if status >= 300 else "not_a_request", 0, route)
        else:
            for key in [key for key in body if is_secret_name(key) and isinstance(body[key], str)]:
                self.remarks.add("secret_keys", 0, key)
                del body[key]
            return self._write({"path": route, "body": body, "start": start}, len(content))
        return None

    def finish(self) -> None:
        """Lines are written as replies begin, so that a crash loses none. They end only now."""
        self.client.close()
        with self._lock:
            lines = self._path.read_text("utf-8").splitlines()
            ended = [
                f'{line[:-1]}, "end": {end}}}\n'
                for line, end in zip(lines, self.ends, strict=False)
            ]
            ended.sort(key=lambda line: json.loads(line)["start"])
            if not ended:
                self._path.unlink()
                return
            try:
                write_atomically(self._path, "".join(ended), mode=_PRIVATE)
            except OSError as error:
                self.loss = error  # The file keeps its requests, without their ends.

    def _write(self, row: dict[str, Any], size: int) -> int | None:
        """Whatever goes wrong here, the client must still get its reply."""
        try:
            line = json.dumps(row, allow_nan=False) + "\n"
        except ValueError:
            self.remarks.add("not_json", 0, row["path"])
            return None
        with self._lock:
            try:
                with self._path.open("ab") as file:
                    file.write(line.encode())
            except OSError as error:
                self.loss = error
                self.remarks.add("unwritten", 0, row["path"])
                with suppress(OSError):
                    os.truncate(self._path, self._written)
                return None
            self._written += len(line)
            self.ends.append(self.now())
            self.tell(f"{len(self.ends)}. {row['path']}, {size:,} bytes")
            return len(self.ends) - 1


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Recorder

    def _relay(self) -> None:
        self.close_connection = True
        start, recorder = self.server.now(), self.server
        if not (found := self._destination()):
            self.send_error(403, "This proxy serves only loopback addresses")
            return
        url, is_server = found
        content = self._content()
        headers = [
            header for header in self.headers.items() if header[0].lower() not in _HOP_BY_HOP
        ]
        request = recorder.client.build_request(self.command, url, headers=headers, content=content)
        try:
            response = recorder.client.send(request, stream=True)
        except httpx.HTTPError as error:
            recorder.tell(f"Cannot reach {url.netloc.decode()}: {error}. Is the server running?")
            self.send_error(502, "regbisect cannot reach the server")
            return
        route, position = routes.of_url(self.path), None
        if is_server:
            position = recorder.record(self.command, route, content, response.status_code, start)
        try:
            self._answer(response, position)
        except (httpx.HTTPError, OSError):
            recorder.remarks.add("cut_off", 0, route)
        response.close()

    def _destination(self) -> tuple[httpx.URL, bool] | None:
        """We replace the Host header, so the server's own guard against DNS rebinding is ours."""
        with suppress(httpx.InvalidURL):
            if self.path.startswith("http://"):
                asked = httpx.URL(self.path)
                if not (found := self.server.destination(asked)):
                    self.server.tell(f"Refused a request to {asked.host}. --to names your server.")
                return found
            host = httpx.URL(f"//{self.headers.get('Host', 'localhost')}").host
            if host in _LOOPBACK[:2] and self.path.startswith("/"):
                return self.server.destination(httpx.URL(self.server.address + self.path))
        return None

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_OPTIONS = do_PATCH = _relay

    def _content(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, response: httpx.Response, position: int | None) -> None:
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
            if position is not None:  # Note the end before the client can send its next request.
                self.server.ends[position] = self.server.now()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)
        with suppress(OSError):  # a client may leave once it has the last message
            self.wfile.write(b"0\r\n\r\n" if chunked else b"")

    def log_message(self, format: str, *args: object) -> None:
        """The default would print query strings."""


def check_new(path: Path) -> None:
    if path.suffix.lower() in (".yaml", ".yml") or path.exists():
        raise InputError(f"{path} exists, or is named as YAML.", "Name a new .jsonl file.")


@contextmanager
def recording(
    path: Path,
    upstream: str | None,
    port: int,
    tell: Callable[[str], None],
    running: str | None = None,
) -> Iterator[Recorder]:
    """`upstream` is the server that the user named, and `running` the one that was found."""
    url = _address(upstream or os.environ.get("OLLAMA_HOST") or running or "127.0.0.1")
    if url.host in _LOOPBACK and url.port == port:
        raise InputError("The proxy would forward to itself.", "Name your server with --to.")
    try:
        recorder = Recorder(port, url, path, tell)
    except OSError as error:
        cause = f"Cannot listen on port {port}: {error.strerror}."
        raise InputError(cause, "Choose another with --port.") from None
    recorder.is_named = upstream is not None
    with recorder:
        path.touch(mode=_PRIVATE)
        threading.Thread(target=recorder.serve_forever, args=[0.05], daemon=True).start()
        try:
            with suppress(KeyboardInterrupt):
                yield recorder
        finally:
            recorder.shutdown()
            recorder.finish()


def run_client(command: Sequence[str], address: str) -> int:
    """Runs the command with the usual clients pointed at the recorder, and returns its status."""
    at_root = (
        "OLLAMA_HOST",
        "OLLAMA_BASE_URL",
        "OLLAMA_API_BASE",
        "ANTHROPIC_BASE_URL",
        "http_proxy",
        "HTTP_PROXY",
    )
    env = {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"} | dict(os.environ)
    env |= dict.fromkeys(at_root, address)
    env |= dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{address}/v1")
    for name in {"no_proxy", "NO_PROXY"} & env.keys():
        hosts = (host.strip() for host in env[name].split(","))
        env[name] = ",".join(
            host for host in hosts if not host.startswith((*_LOOPBACK, "127.", "*", "[::1"))
        )
    try:
        program = shutil.which(command[0]) or command[0]
        return subprocess.run([program, *command[1:]], env=env, check=False).returncode
    except OSError as error:
        hint = "Name a program and its arguments. For a pipeline or a loop: -- sh -c '…'"
        raise InputError(f"Cannot run {command[0]}: {error.strerror}.", hint) from None


def _address(text: str) -> httpx.URL:
    """Reads an address as Ollama reads OLLAMA_HOST. Clients bring their own /v1."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InputError(f"{text} is not an address: {error}", "Write http://HOST:PORT.") from None
    return url.copy_with(
        host="127.0.0.1" if url.host in ("", "0.0.0.0") else url.host,
        port=url.port or (None if "://" in text else 11434),
        path=url.path.rstrip("/").removesuffix("/v1"),
    )
