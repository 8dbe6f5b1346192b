"""From what the user named, or left unsaid, to files that a server can load."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import httpx

from regbisect.artifacts.cache import Cache, key_of
from regbisect.artifacts.models import fetch, gguf_header, modelfile, running, store, synthetic
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.workload import Model, ModelFiles, Scenario, Store
from regbisect.errors import InputError, MachineError, did_you_mean
from regbisect.files import link_or_copy
from regbisect.servers import hugging_face
from regbisect.servers.profile import Profile

Helper = Callable[[Path], AbstractContextManager[httpx.Client]]  # Starts a server on this store.
_ALIAS = "regbisect"
_GGUF_SETTINGS = 20_000  # The settings fit in this many bytes, and the vocabulary follows.


@dataclass(frozen=True)
class Library:
    """A server that brings its own model needs only a name for the requests."""

    profile: Profile
    cache: Cache
    progress: Progress

    def choose(self, named: str | None, scenario: Scenario) -> str:
        """The model's name, checked as far as it can be without a download."""
        return named or scenario.model or self.profile.model or "default"

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        return ModelFiles(Model(name, ""), name)

    def together(self, main: ModelFiles, others: Mapping[str, ModelFiles]) -> ModelFiles:
        """Joins the models into one store, in which requests tell them apart by name."""
        return replace(main, aliases={name: other.alias for name, other in others.items()})

    def options(self, name: str) -> tuple[str, ...]:
        """Returns the options that the model sets for itself, if known without a download."""
        return ()

    def is_gguf(self, name: str) -> bool:
        return False

    def embeds(self, name: str | None) -> bool:
        """Whether it is known to be an embedding model."""
        return False

    def needs(self, name: str) -> str | None:
        """A feature that only some builds of the server have."""
        return None

    def oldest_release(self, name: str) -> str | None:
        return None

    def lacks_tools(self, name: str) -> bool:
        """Whether the server is known to refuse tools for it."""
        return False


class FileLibrary(Library):
    """Serves a server that takes a file, a folder, or a name that it fetches itself."""

    def choose(self, named: str | None, scenario: Scenario) -> str:
        name = named or scenario.model or self._in_use(scenario) or self._default(scenario)
        if name in synthetic.NAMES:
            return name
        if (path := Path(name).expanduser()).is_file():
            with path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    self._check_modelfile(path)
            return str(path.absolute())
        if name.lower().endswith(".gguf"):
            raise InputError(f"There is no file {name}.", "Check the path given to --model.")
        return self._checked(name)

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        if name in synthetic.NAMES:
            key = f"{name}-{synthetic.EDITION}"
            return self._cached(key, name, name, partial(synthetic.write_store, name))
        if _is_file(name):
            path = Path(name)
            return self._file(path, fetch.known_sha256(path, self.cache, self.progress), helper)
        if (path := Path(name)).is_absolute():
            sizes = sorted((file.name, file.stat().st_size) for file in path.iterdir())
            return ModelFiles(Model(name, key_of(sizes)), _ALIAS, {"model": path}, "model")
        if own := self._own(name):
            return self._stored(own, Model(own.name, own.digest))
        return self._remote(name, helper)

    def is_gguf(self, name: str) -> bool:
        return name in synthetic.NAMES or _is_file(name) or self._own(name) is not None

    def embeds(self, name: str | None) -> bool:
        if not name or name in synthetic.NAMES:
            return name == "synthetic-embedding"
        if (path := Path(name).expanduser()).is_file():
            with path.open("rb") as file:
                return b".pooling_type" in file.read(_GGUF_SETTINGS)
        own = self._own(name) if re.fullmatch(r"\w[\w./:-]*", name) else None
        return own is not None and own.embeds

    def _check_modelfile(self, path: Path) -> None:
        why = "Only Ollama reads a Modelfile. " if modelfile.is_one(path) else ""
        raise InputError(f"{path} is not a GGUF file.", f"{why}Name a .gguf file.")

    def _own(self, name: str) -> store.StoredModel | None:
        return None if Path(name).is_absolute() else store.find(name, store.user_stores())

    def _in_use(self, scenario: Scenario) -> str | None:
        """The model of the user's running server, unless it is of the wrong kind."""
        for name in running.models(self.profile):
            if running.embeds(self.profile, name, self.embeds) == scenario.embeds_only:
                self.progress.tell(Message("running_model", (name,)))
                return name
        return self.profile.model

    def _default(self, scenario: Scenario) -> str:
        owned = [model for folder in store.user_stores() for model in store.models_in(folder)]
        suitable = [model for model in owned if model.embeds == scenario.embeds_only]
        kind: Literal["embedding", "chat"] = "embedding" if scenario.embeds_only else "chat"
        newest = max(suitable, key=lambda model: model.changed, default=None)
        refusal = store.closed()
        if refusal and not newest and kind == "chat":
            next_step = f"{refusal.next_step} --model names a model without them."
            raise InputError(refusal.cause, next_step)
        if refusal:
            self.progress.tell(Message("closed_store", terms=(refusal.cause, refusal.next_step)))
        if newest:
            self.progress.tell(Message("model", (newest.name,), terms=(kind,)))
            return newest.name
        if not refusal:
            self.progress.tell(Message("no_model", terms=(kind,)))
        return "synthetic"

    def _cached(self, key: str, alias: str, name: str, fill: Callable[[Path], None]) -> ModelFiles:
        found = store.find(alias, [self.cache.entry("models", key, Path(name).name, fill)])
        if found is None:
            raise MachineError(f"The server left no model {name} in its store.", "See its log.")
        return self._stored(found, Model(name, found.digest, name in synthetic.NAMES))

    def _checked(self, name: str) -> str:
        is_owned = re.fullmatch(r"\w[\w.:-]*", name) and self._own(name)
        if (path := Path(name).expanduser()).is_dir() and not is_owned:
            return str(path.absolute())
        if "/" in name or store.find(name, store.user_stores()):
            return name
        raise store.closed() or InputError(
            f"{self.profile.name} cannot load the model {name}.",
            "Give --model a GGUF file, a folder, a model in your Ollama store, or `synthetic`.",
        )

    def _file(self, file: Path, digest: str, helper: Helper) -> ModelFiles:
        files = {"model.gguf": file}
        if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file.name):
            # A server finds the other shards by their names.
            ends = (f"-{at + 1:05}-of-{split[2]}.gguf" for at in range(int(split[2])))
            files = {f"model{end}": file.with_name(split[1] + end) for end in ends} or files
        if missing := next((shard for shard in files.values() if not shard.exists()), None):
            raise InputError(f"There is no file {missing}.", "Put all of the model's shards there.")
        return ModelFiles(Model(str(file), digest), _ALIAS, files, next(iter(files)))

    def _remote(self, name: str, helper: Helper) -> ModelFiles:
        """The server fetches the model, unless the user's Hugging Face cache has it."""
        if snapshot := hugging_face.cached(name):
            return ModelFiles(Model(name, ""), _ALIAS, {"model": snapshot}, "model")
        return ModelFiles(Model(name, ""), _ALIAS)

    def _stored(self, stored: store.StoredModel, model: Model) -> ModelFiles:
        if not stored.weights:
            cause = f"{model.name} is an MLX model, which {self.profile.name} cannot load."
            raise InputError(cause, "Name a GGUF model with --model.")
        return ModelFiles(model, _ALIAS, {"model.gguf": stored.files[stored.weights]}, "model.gguf")


class OllamaLibrary(FileLibrary):
    """Serves a server that pulls and imports models into a store of manifests and blobs."""

    def obtain(self, name: str, helper: Helper) -> ModelFiles:
        if not (wanted := _modelfile(name)):
            return super().obtain(name, helper)
        base = super().obtain(wanted.base, helper)
        parameters = store.parameters(base.alias, base.files) | wanted.parameters
        layers = wanted.layers | {"params": json.dumps(parameters)}
        manifest = json.loads(base.files[store.manifest_path(base.alias)].read_bytes())
        write = partial(store.write_manifest, name=_ALIAS, base=manifest, layers=layers)
        folder = self.cache.entry("models", key_of(manifest, layers), Path(name).name, write)
        own = [*folder.glob("blobs/*"), folder / store.manifest_path(_ALIAS)]
        files = _blobs(base) | {file.relative_to(folder).as_posix(): file for file in own}
        model = Model(name, key_of(base.model.digest, layers), base.model.synthetic)
        return ModelFiles(model, _ALIAS, files, base.weights, tuple(parameters))

    def together(self, main: ModelFiles, others: Mapping[str, ModelFiles]) -> ModelFiles:
        files, aliases = dict(main.files), {}
        for number, (name, other) in enumerate(others.items(), 2):
            aliases[name] = f"{_ALIAS}-{number}" if other.alias == _ALIAS else other.alias
            manifest = other.files[store.manifest_path(other.alias)]
            files |= _blobs(other) if other.alias == _ALIAS else other.files
            files[store.manifest_path(aliases[name])] = manifest
        return replace(main, files=files, aliases=aliases)

    def _check_modelfile(self, path: Path) -> None:
        if not modelfile.is_one(path):
            raise InputError(f"{path} is not a GGUF file or a Modelfile.", "Name one of those.")
        base = Path(name := modelfile.read(path).base)
        if base.is_dir() or modelfile.is_one(base):
            cause = f"{path} starts from neither a model nor a GGUF file."
            raise modelfile.beyond_us(path, cause)
        self.choose(name, Scenario("", ()))

    def options(self, name: str) -> tuple[str, ...]:
        if wanted := _modelfile(name):
            return (*self.options(wanted.base), *wanted.parameters)
        return tuple(store.parameters(own.name, own.files)) if (own := self._own(name)) else ()

    def needs(self, name: str) -> str | None:
        own = self._own(name)
        return "mlx" if own and not own.weights else None

    def oldest_release(self, name: str) -> str | None:
        own = self._own(name)
        return own.requires if own else None

    def lacks_tools(self, name: str) -> bool:
        own = self._own(name)
        return own is not None and own.lacks_tools

    def _checked(self, name: str) -> str:
        store.manifest_path(name)
        if not self._own(name) and (refusal := store.closed()):
            cause = f"{refusal.cause} So {name} is downloaded, if it is public."
            self.progress.tell(Message("closed_store", terms=(cause, refusal.next_step)))
        return name

    def _file(self, file: Path, digest: str, helper: Helper) -> ModelFiles:
        """The server chooses a template from the file's settings, and we put in its weights."""

        def create(folder: Path) -> None:
            settings = gguf_header.settings_of(file)
            with helper(folder) as client:
                fetch.import_gguf(client, _ALIAS, settings, file)
            store.point_at(folder, _ALIAS, digest, file.stat().st_size)

        imported = self._cached(f"{digest[:16]}-settings", _ALIAS, str(file), create)
        assert imported.weights
        return replace(imported, files=imported.files | {imported.weights: file})

    def _remote(self, name: str, helper: Helper) -> ModelFiles:
        def pull(folder: Path) -> None:
            with helper(folder) as client:
                fetch.pull(client, name, self.progress)

        if copy := running.in_closed_volume(self.profile, name, self.progress):
            return self._cached(key_of(name, copy.manifest), name, name, copy.into)
        return self._cached(key_of(name), name, name, pull)

    def _stored(self, stored: store.StoredModel, model: Model) -> ModelFiles:
        options = tuple(store.parameters(stored.name, stored.files))
        return ModelFiles(model, stored.name, stored.files, stored.weights, options)


LIBRARIES: dict[Store, type[Library]] = {
    "own": Library,
    "file": FileLibrary,
    "ollama": OllamaLibrary,
}


def _is_file(name: str) -> bool:
    """`choose` gives a file its whole path, so a name stays a name beside a file called so."""
    return Path(name).is_absolute() and Path(name).is_file()


def _modelfile(name: str) -> modelfile.Modelfile | None:
    return modelfile.read(Path(name)) if _is_file(name) and modelfile.is_one(Path(name)) else None


def _blobs(model: ModelFiles) -> dict[str, Path]:
    return {name: file for name, file in model.files.items() if name.startswith("blobs/")}


def export_synthetic(name: str, folder: Path) -> None:
    if name not in synthetic.NAMES:
        raise InputError(f"There is no model {name}.", did_you_mean(name, synthetic.NAMES))
    if any(folder.glob("*")):
        raise InputError(f"{folder} is not empty.", "Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    synthetic.write_store(name, folder)
    for model in store.models_in(folder):
        link_or_copy(model.files[str(model.weights)].absolute(), folder / "model.gguf")
