"""From what the user named, or left unsaid, to files that a server can load."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx

from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.models import fetch, store, synthetic
from regbisect.domain.events import ModelChosen, Notice, Progress
from regbisect.domain.workload import Model, ModelFiles, Scenario, Store
from regbisect.errors import InputError, MachineError, did_you_mean
from regbisect.files import link_or_copy

Helper = Callable[[Path], AbstractContextManager[httpx.Client]]  # the server, with this store
_ALIAS = "regbisect"


@dataclass(frozen=True)
class Library:
    """For a server that brings its own model, which is then only a name in the requests."""

    server: str
    cache: Cache
    progress: Progress

    def choose(self, named: str | None, scenario: Scenario) -> str:
        """The model's name, checked as far as it can be without a download."""
        return named or scenario.model or "default"

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        return ModelFiles(Model(name, ""), name)


class FileLibrary(Library):
    """For a server that is given a file, a folder, or a name that it fetches itself."""

    def choose(self, named: str | None, scenario: Scenario) -> str:
        name = named or scenario.model or self._default(scenario)
        if name == "synthetic":
            return name
        if (path := Path(name).expanduser()).is_file():
            with path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise InputError(f"{name} is not a GGUF file.", "Name a .gguf file.")
            return str(path.absolute())
        if name.lower().endswith(".gguf"):
            raise InputError(f"There is no file {name}.", "Check the path given to --model.")
        return self._checked(name)

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        if name in synthetic.NAMES:
            key = f"{name}-{synthetic.EDITION}"
            return self._cached(key, name, name, lambda to: synthetic.write_store(name, to))
        if (path := Path(name)).is_file():
            status = path.stat()
            memo = self.cache.memo("sha256", path, status.st_size, status.st_mtime_ns)
            if not (memo.exists() and re.fullmatch("[0-9a-f]{64}", memo.read_text())):
                memo.write_text(fetch.sha256(path, self.progress))
            return self._file(path, memo.read_text(), helper)
        if path.is_absolute():
            sizes = sorted((file.name, file.stat().st_size) for file in path.iterdir())
            return ModelFiles(Model(name, key_of(sizes)), _ALIAS, {"model": path}, "model")
        if own := store.find(name, store.user_stores()):
            return self._stored(own, Model(own.name, own.digest))
        return self._remote(name, helper)

    def _default(self, scenario: Scenario) -> str:
        owned = [model for folder in store.user_stores() for model in store.models_in(folder)]
        suitable = [model for model in owned if model.embeds == scenario.embeds_only]
        kind: Literal["embedding", "chat"] = "embedding" if scenario.embeds_only else "chat"
        newest = max(suitable, key=lambda model: model.changed, default=None)
        self.progress.tell(ModelChosen(newest.name, kind) if newest else Notice("no_model", kind))
        return newest.name if newest else "synthetic"

    def _cached(self, key: str, alias: str, name: str, fill: Callable[[Path], None]) -> ModelFiles:
        found = store.find(alias, [self.cache.entry("models", key, Path(name).name, fill)])
        if found is None:
            raise MachineError(f"The server left no model {name} in its store.", "See its log.")
        return self._stored(found, Model(name, found.digest, name in synthetic.NAMES))

    def _checked(self, name: str) -> str:
        if (path := Path(name).expanduser()).is_dir():
            return str(path.absolute())
        if name in synthetic.NAMES or "/" in name or store.find(name, store.user_stores()):
            return name
        raise InputError(
            f"{self.server} cannot load the model {name}.",
            "Give --model a GGUF file, a folder, a model in your Ollama store, or `synthetic`.",
        )

    def _file(self, file: Path, digest: str, helper: Helper) -> ModelFiles:
        return ModelFiles(Model(str(file), digest), _ALIAS, {"model.gguf": file}, "model.gguf")

    def _remote(self, name: str, helper: Helper) -> ModelFiles:
        return ModelFiles(Model(name, ""), _ALIAS)

    def _stored(self, stored: store.StoredModel, model: Model) -> ModelFiles:
        return ModelFiles(model, _ALIAS, {"model.gguf": stored.files[stored.weights]}, "model.gguf")


class OllamaLibrary(FileLibrary):
    """For a server with a store of manifests and blobs, into which it pulls and imports."""

    def _checked(self, name: str) -> str:
        store.manifest_path(name)
        return name

    def _file(self, file: Path, digest: str, helper: Helper) -> ModelFiles:
        def create(folder: Path) -> None:
            with helper(folder) as client:
                fetch.import_gguf(client, _ALIAS, file, digest, self.progress)

        return self._cached(digest[:16], _ALIAS, str(file), create)

    def _remote(self, name: str, helper: Helper) -> ModelFiles:
        def pull(folder: Path) -> None:
            with helper(folder) as client:
                fetch.pull(client, name, self.progress)

        return self._cached(key_of(name), name, name, pull)

    def _stored(self, stored: store.StoredModel, model: Model) -> ModelFiles:
        return ModelFiles(model, stored.name, stored.files, stored.weights)


LIBRARIES: dict[Store, type[Library]] = {
    "own": Library,
    "file": FileLibrary,
    "ollama": OllamaLibrary,
}


def export_synthetic(name: str, folder: Path) -> None:
    if name not in synthetic.NAMES:
        raise InputError(f"There is no model {name}.", did_you_mean(name, synthetic.NAMES))
    if any(folder.glob("*")):
        raise InputError(f"{folder} is not empty.", "Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    synthetic.write_store(name, folder)
    for model in store.models_in(folder):
        link_or_copy(model.files[model.weights].absolute(), folder / "model.gguf")
