"""HTTP to GitHub and registries: bounded retries, rate limits and resumable downloads."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path

import httpx

from regbisect import __version__
from regbisect.domain.events import Advance
from regbisect.domain.text import duration
from regbisect.errors import MachineError

_TRIES = 4
_MOST_RESUMES = 20
_LONGEST_WAIT = 60
_OFFLINE = "Check the network, or choose another source with --from."


def client() -> httpx.Client:
    """Proxy variables apply, but not to loopback."""
    return httpx.Client(
        follow_redirects=True,
        timeout=httpx.Timeout(60, connect=10),
        headers={"User-Agent": f"regbisect/{__version__}"},
        mounts={"all://127.0.0.1": None, "all://localhost": None},
    )


def get(web: httpx.Client, url: str, headers: Mapping[str, str], advice: str) -> httpx.Response:
    """Any answer but a server error or a rate limit. `advice` says how to raise the limit."""
    host = httpx.URL(url).host
    for attempt in range(_TRIES):
        try:
            response = web.get(url, headers=headers)
        except httpx.HTTPError as error:
            raise MachineError(f"Cannot reach {host}: {error}.", _OFFLINE) from None
        wait = _asked_to_wait(response)
        if wait is None and not response.is_server_error:
            return response
        if (wait or 0) > _LONGEST_WAIT or attempt == _TRIES - 1:
            break
        time.sleep(0.25 * 2**attempt if wait is None else wait)
    if wait is None:
        raise MachineError(f"{host} answered HTTP {response.status_code}.", "Try again later.")
    raise MachineError(f"{host} limits our requests for another {duration(wait)}.", advice)


def download(web: httpx.Client, url: str, file: Path, size: int, advance: Advance) -> str:
    """Goes on from what `file` already holds, and returns its SHA-256."""
    file.touch()
    failure, stalls = "the connection was cut", 0
    for _ in range(_MOST_RESUMES):
        had = file.stat().st_size
        if had == size or stalls == _TRIES:
            break
        try:
            _append(web, url, file, size, advance)
        except httpx.HTTPStatusError as error:
            failure = f"HTTP {error.response.status_code}"
            time.sleep(min(_asked_to_wait(error.response) or 0.25, _LONGEST_WAIT))
        except httpx.HTTPError as error:
            failure = str(error)
        stalls = 0 if file.stat().st_size > had else stalls + 1
    if file.stat().st_size != size:
        raise MachineError(
            f"Cannot download {url}: {failure}.", "Try again: it goes on where it stopped."
        )
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _append(web: httpx.Client, url: str, file: Path, size: int, advance: Advance) -> None:
    had = file.stat().st_size
    headers = {"Accept-Encoding": "identity"}
    if 0 < had < size:
        headers["Range"] = f"bytes={had}-"
    with web.stream("GET", url, headers=headers) as response:
        response.raise_for_status()
        with file.open("ab" if response.status_code == 206 else "wb") as opened:
            for chunk in response.iter_raw():
                opened.write(chunk)
                advance(opened.tell(), size)
                if opened.tell() > size:
                    raise httpx.ReadError("it is larger than announced")


def _asked_to_wait(response: httpx.Response) -> float | None:
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdigit():
        return max(1, int(reset) - time.time())
    return 2 if response.status_code == 429 else None
