"""HTTP to a server. What is timed goes through a client light enough for a load."""

import asyncio
import json
import socket
import time
from dataclasses import dataclass, field

import h11
import httpx

from regbisect.domain.routes import Body
from regbisect.domain.text import duration
from regbisect.errors import LaunchFailed, TimedOut

Chunk = tuple[float, bytes]
_LONGEST_REPLY = 64_000_000


def encode_body(body: Body) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def client_for(url: str, timeout: float, headers: dict[str, str]) -> httpx.Client:
    """Each call has a new connection, since llama.cpp closes one after a stream unannounced."""
    # No proxy may capture plain HTTP, and loading certificates for it would only take time.
    is_secure = url.startswith("https:")
    return httpx.Client(
        base_url=url,
        headers=headers,
        timeout=timeout,
        trust_env=is_secure,
        verify=is_secure,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
    )


def connect(port: int, timeout: float) -> httpx.Client:
    """Returns the client for all calls to our own launch that are not timed."""
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    return client_for(f"http://127.0.0.1:{port}", timeout, headers)


def is_open(port: int, timeout: float) -> bool:
    with socket.socket() as probe:
        probe.settimeout(timeout)
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(slots=True)
class Response:
    """Chunks are only stamped as they come, by `time.perf_counter`, and parsed later."""

    sent: float = 0
    status: int = 0
    content_type: str = ""
    chunks: list[Chunk] = field(default_factory=list)

    @property
    def content(self) -> bytes:
        return b"".join(data for _, data in self.chunks)


async def fetch(port: int, method: str, path: str, content: bytes, timeout: float) -> Response:
    """Opens a new connection, since llama.cpp closes one after a stream without saying so."""
    loop, transport = asyncio.get_running_loop(), None
    headers = [("Host", f"127.0.0.1:{port}"), ("Accept-Encoding", "identity")]
    if content or method == "POST":
        headers += [("Content-Type", "application/json"), ("Content-Length", str(len(content)))]
    call = _Call(h11.Request(method=method, target=path, headers=headers), content)
    try:
        async with asyncio.timeout(timeout):
            transport, _ = await loop.create_connection(lambda: call, "127.0.0.1", port)
            await call.over.wait()
    except TimeoutError:
        if (silence := time.perf_counter() - call.heard) > timeout / 2:
            raise TimedOut(f"the server sent nothing for {duration(silence)}") from None
        raise TimedOut(f"the reply was still streaming after {duration(timeout)}") from None
    except ConnectionError as error:
        raise LaunchFailed(f"the connection broke: {type(error).__name__}") from None
    finally:
        if transport:
            transport.abort()
    if call.failure:
        raise LaunchFailed(call.failure)
    return call.response


class _Call(asyncio.Protocol):
    def __init__(self, request: h11.Request, content: bytes) -> None:
        self.response, self.failure, self.over = Response(), "", asyncio.Event()
        self.heard, self._size = time.perf_counter(), 0
        self._http = h11.Connection(h11.CLIENT)
        events = (request, h11.Data(content), h11.EndOfMessage())
        self._outgoing = b"".join(self._http.send(event) or b"" for event in events)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self.response.sent = time.perf_counter()
        transport.write(self._outgoing)

    def data_received(self, data: bytes) -> None:
        self.heard, self._size = time.perf_counter(), self._size + len(data)
        if self._size > _LONGEST_REPLY:
            self._end("the reply was still streaming after 64 MB")
        self._http.receive_data(data)
        try:
            while not self.over.is_set():
                if (event := self._http.next_event()) is h11.NEED_DATA:
                    return
                if type(event) is h11.Data:
                    self.response.chunks.append((self.heard, bytes(event.data)))
                elif type(event) is h11.Response:
                    kind = dict(event.headers).get(b"content-type", b"").decode("latin-1")
                    self.response.status, self.response.content_type = event.status_code, kind
                elif type(event) is h11.EndOfMessage:
                    if not self.response.chunks:  # Even an empty reply has a time.
                        self.response.chunks.append((self.heard, b""))
                    self._end("")
                elif type(event) is not h11.InformationalResponse:
                    self._end("the connection broke before the reply")
        except h11.ProtocolError as error:
            self._end(f"the connection broke: {error if self._size else 'there was no reply'}")

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._end(f"the connection broke: {type(exc).__name__}")
        elif not self.over.is_set():
            self.data_received(b"")

    def _end(self, failure: str) -> None:
        if not self.over.is_set():
            self.failure = failure
            self.over.set()
