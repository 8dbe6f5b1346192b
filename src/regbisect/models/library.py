"""From what the user named, or left unsaid, to files that a server can load."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from regbisect.cache import Cache, key_of
from regbisect.domain.progress import Progress
from regbisect.domain.workload import Model, Scenario
from regbisect.errors import InputError, MachineError, did_you_mean
from regbisect.files import link_or_copy
from regbisect.models import fetch, store, synthetic
from regbisect.servers.profile import Profile

Helper = Callable[[Path], AbstractContextManager[httpx.Client]]  # an Ollama with this store
_ALIAS = "regbisect"


@dataclass(frozen=True)
class ModelFiles:
    model: Model
    alias: str  # what requests call it
    files: dict[str, Path] = field(default_factory=dict)
    weights: str | None = None  # among the files; None where the server fetches by name


@dataclass(frozen=True)
class Library:
    profile: Profile
    cache: Cache
    progress: Progress

    def choose(self, named: str | None, scenario: Scenario) -> str:
        """The model's name, checked as far as it can be without a download."""
        if self._brings_its_own:
            return named or scenario.model or "default"
        name = named or scenario.model or self._default(scenario)
        if name == "synthetic":
            return name
        path = Path(name).expanduser()
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise InputError(f"{name} is not a GGUF file.", "Name a .gguf file.")
            return str(path.absolute())
        if name.lower().endswith(".gguf"):
            raise InputError(f"There is no file {name}.", "Check the path given to --model.")
        if self.profile.protocol == "ollama":
            store.manifest_path(name)
        elif path.is_dir():
            return str(path.absolute())
        elif not (name in synthetic.NAMES or "/" in name or store.find(name, store.user_stores())):
            raise InputError(
                f"{self.profile.name} cannot load the model {name}.",
                "Give --model a GGUF file, a folder, a model in your Ollama store, or `synthetic`.",
            )
        return name

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        if self._brings_its_own:
            return ModelFiles(Model(name, ""), name)
        if name in synthetic.NAMES:
            key = f"{name}-{synthetic.EDITION}"
            folder = self.cache.entry(
                "models", key, name, lambda to: synthetic.write_store(name, to)
            )
            return self._stored(name, folder, name)
        if Path(name).is_file():
            return self._file(Path(name), helper)
        if Path(name).is_absolute():
            sizes = sorted((each.name, each.stat().st_size) for each in Path(name).iterdir())
            return ModelFiles(Model(name, key_of(sizes)), _ALIAS, {"model": Path(name)}, "model")
        if own := store.find(name, store.user_stores()):
            return self._from(own, own.name)
        if self.profile.protocol != "ollama":
            return ModelFiles(Model(name, ""), _ALIAS)

        def pull(folder: Path) -> None:
            with helper(folder) as client:
                fetch.pull(client, name, self.progress)

        return self._stored(name, self.cache.entry("models", key_of(name), name, pull), name)

    @property
    def _brings_its_own(self) -> bool:
        return self.profile.protocol != "ollama" and not self.profile.needs_model_file

    def _default(self, scenario: Scenario) -> str:
        owned = [each for folder in store.user_stores() for each in store.models_in(folder)]
        suitable = [each for each in owned if each.embeds == scenario.embeds_only]
        kind = "embedding" if scenario.embeds_only else "chat"
        if not suitable:
            self.progress.note(f"You have no {kind} model in Ollama: using the synthetic one.")
            return "synthetic"
        newest = max(suitable, key=lambda each: each.changed).name
        self.progress.note(f"Using your newest {kind} model, {newest}. --model chooses another.")
        return newest

    def _file(self, file: Path, helper: Helper) -> ModelFiles:
        status = file.stat()
        memo = self.cache.memo("sha256", file, status.st_size, status.st_mtime_ns)
        digest = memo.read_text() if memo.exists() else ""
        if not re.fullmatch("[0-9a-f]{64}", digest):
            memo.write_text(digest := fetch.sha256(file, self.progress))
        if self.profile.protocol != "ollama":
            return ModelFiles(Model(str(file), digest), _ALIAS, {"model.gguf": file}, "model.gguf")

        def create(folder: Path) -> None:
            with helper(folder) as client:
                fetch.import_gguf(client, _ALIAS, file, digest, self.progress)

        folder = self.cache.entry("models", digest[:16], file.name, create)
        return self._stored(_ALIAS, folder, str(file))

    def _stored(self, alias: str, folder: Path, name: str) -> ModelFiles:
        found = store.find(alias, [folder])
        if found is None:
            raise MachineError(f"The server left no model {name} in its store.", "See its log.")
        return self._from(found, name)

    def _from(self, stored: store.StoredModel, name: str) -> ModelFiles:
        model = Model(name, stored.digest, name in synthetic.NAMES)
        if self.profile.protocol == "ollama":
            return ModelFiles(model, stored.name, stored.files, stored.weights)
        return ModelFiles(model, _ALIAS, {"model.gguf": stored.files[stored.weights]}, "model.gguf")


def export_synthetic(name: str, folder: Path) -> None:
    if name not in synthetic.NAMES:
        raise InputError(f"There is no model {name}.", did_you_mean(name, synthetic.NAMES))
    if any(folder.glob("*")):
        raise InputError(f"{folder} is not empty.", "Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    synthetic.write_store(name, folder)
    for model in store.models_in(folder):
        link_or_copy(model.files[model.weights].absolute(), folder / "model.gguf")
