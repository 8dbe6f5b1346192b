"""The models of the user's running server, also where they lie in a volume that is closed to us."""

import json
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from regbisect.artifacts.models import store
from regbisect.domain import settings
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.text import file_size
from regbisect.errors import InputError, MachineError
from regbisect.servers import own
from regbisect.servers.engine import connect, engine_errors
from regbisect.servers.own.server import OwnServer
from regbisect.servers.profile import Profile


def models(profile: Profile) -> list[str]:
    """Lists the loaded models, largest first, and then the others if their store is closed."""
    server = own.find(profile)
    if not server or server.is_remote:
        return []
    api = own.api_of(profile)
    state = api.first_state if api else None
    if profile.model_store != "ollama":
        return _started_with(server, profile, state.model_path if state else None)
    if not (api and state):
        return []
    held = [model.name for model in sorted(state.loaded, key=lambda model: -model.size)]
    return held if store.user_stores() else [*held, *api.stored()]


def embeds(profile: Profile, name: str, by_its_files: Callable[[str], bool]) -> bool:
    api = own.api_of(profile) if profile.model_store == "ollama" else None
    if api and not api.can_chat(name):
        return True
    return by_its_files(name)


def _started_with(server: OwnServer, profile: Profile, stated: str | None) -> list[str]:
    """A name that is no file is one that the server fetches itself."""
    leading = settings.by_flag(server.arguments).get("", ())
    name = server.setting(profile.running.model) or stated or next(iter(leading), None)
    if not name:
        return []
    path = server.outside(name)
    with suppress(OSError):
        if path and path.exists():
            return [str(path.absolute())]
    if name.startswith(("/", ".")) or name.lower().endswith(".gguf"):
        raise InputError(
            f"Your running server's model, {name}, cannot be read from here.",
            "Name a copy of it with --model.",
        )
    return [name]


@dataclass(frozen=True)
class Copy:
    """A model in a container's volume, which only the engine can hand us."""

    server: OwnServer
    name: str
    manifest: dict[str, Any]
    progress: Progress

    def into(self, folder: Path) -> None:
        layers = [self.manifest["config"], *self.manifest["layers"]]
        size = sum(layer["size"] for layer in layers)
        if 2 * size > shutil.disk_usage(folder).free:  # Each file passes through an archive.
            cause = f"A copy of {self.name} ({file_size(size)}) will not fit in the cache."
            raise MachineError(cause, "Put REGBISECT_CACHE on another disk, or name a --model.")
        self.progress.tell(Message("copying_model", (self.name,), terms=(file_size(size),)))
        (folder / "blobs").mkdir()
        for blob in map(store.blob_of, layers):
            with _opened(self.server, blob, folder) as source, (folder / blob).open("wb") as copy:
                shutil.copyfileobj(source, copy)
        store.write_manifest(folder, self.name, self.manifest, {})


def in_closed_volume(profile: Profile, name: str, progress: Progress) -> Copy | None:
    server = own.find(profile)
    if not (server and server.container) or store.user_stores():
        return None
    with suppress(MachineError, ValueError), _opened(server, store.manifest_path(name)) as file:
        manifest = json.load(file)
        return Copy(server, name, manifest, progress) if "layers" in manifest else None
    return None


@contextmanager
def _opened(server: OwnServer, path: str, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    assert server.container
    inside = f"{store.place_in(server)}/{path}"
    with tempfile.TemporaryFile(dir=scratch) as saved:
        with engine_errors(f"read {inside}"):
            chunks, _ = connect().client.api.get_archive(server.container.name, inside)
            saved.writelines(chunks)
        saved.seek(0)
        with tarfile.open(fileobj=saved) as archive:
            member = archive.next()
            if not (member and member.isfile() and (file := archive.extractfile(member))):
                raise MachineError(f"{inside} is no plain file.", "Name a model with --model.")
            yield file
