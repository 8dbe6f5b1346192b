"""Ollama's model store. We only ever read the user's."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regbisect.errors import InputError

WEIGHTS = "application/vnd.ollama.image.model"
_DEFAULT_PLACE = ("registry.ollama.ai", "library")
_NAME = re.compile(r"((?:\w[\w.:-]*/){0,2})(\w[\w.-]*)(?::(\w[\w.-]*))?")
_EMBEDDING_FAMILIES = ("bert", "nomic-bert", "nomic-bert-moe", "xlm-roberta")


@dataclass(frozen=True)
class StoredModel:
    name: str
    files: dict[str, Path]  # path within a store → the real file
    weights: str
    embeds: bool
    changed: float

    @property
    def digest(self) -> str:
        return self.weights.removeprefix("blobs/sha256-")


def user_stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).expanduser().absolute()]
    return [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]


def manifest_path(name: str) -> str:
    match = _NAME.fullmatch(name)
    if not match:
        raise InputError(
            f"{name} is neither a file nor a model's name.",
            "Give a name such as gemma3:1b, a GGUF file, or `synthetic`.",
        )
    place = match[1].split("/")[:-1]
    parts = [*_DEFAULT_PLACE[: 2 - len(place)], *place, match[2], match[3] or "latest"]
    return "/".join(["manifests", *parts])


def find(name: str, stores: list[Path]) -> StoredModel | None:
    wanted = manifest_path(name).lower()
    found = (model for store in stores for model in models_in(store))
    return next((model for model in found if manifest_path(model.name).lower() == wanted), None)


def models_in(store: Path) -> Iterator[StoredModel]:
    """Complete local models; broken ones and those in the cloud are passed over."""
    with suppress(OSError):
        for manifest in sorted(store.glob("manifests/*/*/*/*")):
            with suppress(OSError, ValueError, LookupError, TypeError, InputError):
                yield _read(store, manifest)


def write(store: Path, name: str, weights: Path, layers: Mapping[str, str], family: str) -> None:
    """Make a store of one model. `layers` maps a kind, such as `template`, to its text."""
    (store / "blobs").mkdir()

    def blob(media_type: str, data: bytes) -> dict[str, object]:
        digest = hashlib.sha256(data).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(data)
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}

    config = {"model_format": "gguf", "model_family": family, "model_families": [family]}
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": blob(
            "application/vnd.docker.container.image.v1+json", json.dumps(config).encode()
        ),
        "layers": [blob(WEIGHTS, weights.read_bytes())]
        + [blob(f"application/vnd.ollama.image.{k}", text.encode()) for k, text in layers.items()],
    }
    path = store / manifest_path(name)
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(manifest))


def _read(store: Path, path: Path) -> StoredModel:
    manifest = json.loads(path.read_bytes())

    def blob(layer: Mapping[str, str]) -> str:
        if not re.fullmatch("sha256[:-][0-9a-f]{64}", layer["digest"]):
            raise ValueError(layer["digest"])
        return f"blobs/{layer['digest'].replace(':', '-')}"

    files = {name: store / name for name in map(blob, [manifest["config"], *manifest["layers"]])}
    for file in files.values():
        file.open("rb").close()
    weights = {layer["mediaType"]: blob(layer) for layer in reversed(manifest["layers"])}[WEIGHTS]
    family = json.loads(files[blob(manifest["config"])].read_bytes()).get("model_family")
    host, namespace, model, tag = path.parts[-4:]
    name = f"{host}/{namespace}/{model}:{tag}".removeprefix(f"{_DEFAULT_PLACE[0]}/")
    return StoredModel(
        name.removeprefix(f"{_DEFAULT_PLACE[1]}/"),
        files | {manifest_path(name): path},
        weights,
        embeds=family in _EMBEDDING_FAMILIES or "embed" in model,
        changed=path.stat().st_mtime,
    )
