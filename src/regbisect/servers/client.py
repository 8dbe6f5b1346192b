"""HTTP to a server on loopback, timed on our clock."""

import json
import time
from typing import Any

import httpx

from regbisect.domain.text import duration
from regbisect.domain.workload import Body, is_streamed
from regbisect.errors import LaunchFailed, TimedOut
from regbisect.servers.reply import Chunk, Reader, Reply, error_text, read_chunks

_LONGEST_REPLY = 64_000_000


def encode_body(body: Body) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def connect(port: int, timeout: float) -> httpx.Client:
    # No proxy may capture loopback. There is no TLS, so don't spend time on loading certificates.
    return httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        timeout=timeout,
        trust_env=False,
        verify=False,
        # llama.cpp closes a connection after a stream without saying so, so none is used twice.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        headers={"Content-Type": "application/json", "Accept-Encoding": "identity"},
    )


def send(client: httpx.Client, path: str, body: Body, read: Reader) -> Reply:
    """Chunks are only stamped as they come. They are parsed once the clock has stopped."""
    timeout = client.timeout.read or 0
    sent = time.perf_counter()
    chunks: list[Chunk] = []
    size = 0

    def trace(event: str, _: Any) -> None:
        nonlocal sent
        if event == "http11.send_request_body.started":
            sent = time.perf_counter()

    try:
        content = encode_body(body)
        with client.stream("POST", path, content=content, extensions={"trace": trace}) as response:
            for data in response.iter_raw():
                chunks.append((arrived := time.perf_counter(), data))
                size += len(data)
                if size > _LONGEST_REPLY:
                    raise LaunchFailed("the reply was still streaming after 64 MB")
                if arrived - sent > timeout:
                    raise TimedOut(f"the reply was still streaming after {duration(timeout)}")
    except httpx.TimeoutException:
        raise TimedOut(f"the server sent nothing for {duration(timeout)}") from None
    except httpx.HTTPError as error:
        raise LaunchFailed(f"the connection broke: {str(error).rstrip('.')}") from None
    if not response.is_success:
        cause = error_text(b"".join(data for _, data in chunks))
        raise LaunchFailed(f"{path} answered HTTP {response.status_code}: {cause}")
    is_events = "event-stream" in response.headers.get("content-type", "")  # asked for or not
    reply = Reply(path, sent, chunks[-1][0] if chunks else sent)
    read_chunks(reply, chunks, read, streamed=is_streamed(path, body) or is_events)
    return reply
