"""From what the user named, or left unsaid, to files that a server can load."""

import json
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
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
from regbisect.servers.profile import Profile

Helper = Callable[[Path], AbstractContextManager[httpx.Client]]  # the server, with this store
_ALIAS = "regbisect"


@dataclass(frozen=True)
class Library:
    """For a server that brings its own model, which is then only a name in the requests."""

    profile: Profile
    cache: Cache
    progress: Progress

    def choose(self, named: str | None, scenario: Scenario) -> str:
        """The model's name, checked as far as it can be without a download."""
        return named or scenario.model or self.profile.model or "default"

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        return ModelFiles(Model(name, ""), name)

    def is_gguf(self, name: str) -> bool:
        return False

    def needs(self, name: str) -> str | None:
        """A feature that only some builds of the server have."""
        return None


class FileLibrary(Library):
    """For a server that is given a file, a folder, or a name that it fetches itself."""

    def choose(self, named: str | None, scenario: Scenario) -> str:
        name = named or scenario.model or self.profile.model or self._default(scenario)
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
        if own := self._own(name):
            return self._stored(own, Model(own.name, own.digest))
        return self._remote(name, helper)

    def is_gguf(self, name: str) -> bool:
        return name in synthetic.NAMES or Path(name).is_file() or self._own(name) is not None

    def _own(self, name: str) -> store.StoredModel | None:
        return None if Path(name).is_absolute() else store.find(name, store.user_stores())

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
            f"{self.profile.name} cannot load the model {name}.",
            "Give --model a GGUF file, a folder, a model in your Ollama store, or `synthetic`.",
        )

    def _file(self, file: Path, digest: str, helper: Helper) -> ModelFiles:
        return ModelFiles(Model(str(file), digest), _ALIAS, {"model.gguf": file}, "model.gguf")

    def _remote(self, name: str, helper: Helper) -> ModelFiles:
        """From the user's Hugging Face cache if it is there; otherwise the server fetches it."""
        hub = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"), "hub")
        cached = Path(os.environ.get("HF_HUB_CACHE", hub), f"models--{name.replace('/', '--')}")
        with suppress(OSError):
            snapshot = cached / "snapshots" / (cached / "refs/main").read_text().strip()
            if _is_whole(snapshot):
                return ModelFiles(Model(name, ""), _ALIAS, {"model": snapshot}, "model")
        return ModelFiles(Model(name, ""), _ALIAS)

    def _stored(self, stored: store.StoredModel, model: Model) -> ModelFiles:
        if not stored.weights:
            cause = f"{model.name} is an MLX model, which {self.profile.name} cannot load."
            raise InputError(cause, "Name a GGUF model with --model.")
        return ModelFiles(model, _ALIAS, {"model.gguf": stored.files[stored.weights]}, "model.gguf")


class OllamaLibrary(FileLibrary):
    """For a server with a store of manifests and blobs, into which it pulls and imports."""

    def needs(self, name: str) -> str | None:
        own = self._own(name)
        return "mlx" if own and not own.weights else None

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


def _is_whole(snapshot: Path) -> bool:
    """A cache may hold a model's tokenizer alone, or some of its shards."""
    index = snapshot / "model.safetensors.index.json"
    shards = (
        json.loads(index.read_bytes())["weight_map"].values()
        if index.exists()
        else ["model.safetensors"]
    )
    return all(
        (snapshot / name).exists() for name in ("config.json", "tokenizer_config.json", *shards)
    )


def export_synthetic(name: str, folder: Path) -> None:
    if name not in synthetic.NAMES:
        raise InputError(f"There is no model {name}.", did_you_mean(name, synthetic.NAMES))
    if any(folder.glob("*")):
        raise InputError(f"{folder} is not empty.", "Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    synthetic.write_store(name, folder)
    for model in store.models_in(folder):
        link_or_copy(model.files[str(model.weights)].absolute(), folder / "model.gguf")
