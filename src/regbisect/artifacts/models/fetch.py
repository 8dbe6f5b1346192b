"""Has a running Ollama pull or import a model into a store of ours."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from regbisect.artifacts.cache import Cache
from regbisect.domain.events import Activity, Progress, in_parts
from regbisect.errors import InputError, MachineError
from regbisect.servers.reply import error_text

_BLOCK = 1 << 22


def pull(client: httpx.Client, name: str, progress: Progress) -> None:
    # A registry on loopback has no certificate.
    insecure = name.startswith(("127.0.0.1:", "localhost:"))
    with progress.transfer(Activity("pull", name)) as advance:
        advance_layer = in_parts(advance)
        for update in _call(client, "/api/pull", {"model": name, "insecure": insecure}, name):
            if "total" in update:
                advance_layer(update["digest"], update.get("completed", 0), update["total"])


def import_gguf(client: httpx.Client, name: str, content: bytes, file: Path) -> None:
    """`content` stands for the file, which the server must neither copy nor touch."""
    digest = hashlib.sha256(content).hexdigest()
    try:
        client.post(f"/api/blobs/sha256:{digest}", content=content).raise_for_status()
    except httpx.HTTPError as error:
        raise MachineError(f"Importing {file} failed: {error}", "Check the disk.") from None
    request = {"model": name, "files": {"model.gguf": f"sha256:{digest}"}}
    legacy = {"modelfile": f"FROM @sha256:{digest}"}  # Ollama needed this before 0.5.5.
    for _ in _call(client, "/api/create", request | legacy, str(file)):
        pass


def known_sha256(file: Path, cache: Cache, progress: Progress) -> str:
    """A large model is read only once."""
    status = file.stat()
    memo = cache.memo("sha256", file, status.st_size, status.st_mtime_ns)
    if not cache.recall(memo, "[0-9a-f]{64}"):
        digest = hashlib.sha256()
        shown = Progress() if status.st_size < _BLOCK else progress
        with shown.transfer(Activity("read", file.name)) as advance, file.open("rb") as stream:
            while block := stream.read(_BLOCK):
                advance(stream.tell(), status.st_size)
                digest.update(block)
        memo.write_text(digest.hexdigest())
    return memo.read_text()


def _call(
    client: httpx.Client, path: str, body: dict[str, Any], what: str
) -> Iterator[dict[str, Any]]:
    retry = "Check the network and the disk, then resume."
    update: dict[str, Any] = {}
    try:
        with client.stream("POST", path, json=body) as response:
            for line in filter(None, response.iter_lines()):
                update = json.loads(line)
                if "error" in update:
                    cause = f"Ollama could not get the model {what}: {error_text(line.encode())}"
                    if path == "/api/create" or "not exist" in cause or "not found" in cause:
                        raise InputError(cause, "Check it, or try --model synthetic.")
                    raise MachineError(cause, retry)
                yield update
    except (httpx.HTTPError, ValueError) as error:
        raise MachineError(f"Getting the model {what} failed: {error}", retry) from None
    if update.get("status") != "success":
        raise MachineError(f"Ollama stopped before it had the model {what}.", retry)
