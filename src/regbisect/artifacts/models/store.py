"""Ollama's model store. We only ever read the user's."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from regbisect.errors import InputError
from regbisect.files import remove_tree
from regbisect.servers import environment, own
from regbisect.servers import profile as profiles
from regbisect.servers.own import ollama_settings
from regbisect.servers.own.server import OwnServer

_LAYER = "application/vnd.ollama.image."
WEIGHTS, _TENSOR = f"{_LAYER}model", f"{_LAYER}tensor"
_DEFAULT_PLACE = ("registry.ollama.ai", "library")
_NAME = re.compile(r"((?:\w[\w.:-]*/){0,2})(\w[\w.-]*)(?::(\w[\w.-]*))?")
SERVICE_STORES = (
    Path("/usr/share/ollama/.ollama/models"),
    Path("/var/lib/ollama/.ollama/models"),
    Path("/var/lib/ollama"),
)
_EMBEDDING_FAMILIES = ("bert", "nomic-bert", "nomic-bert-moe", "xlm-roberta", "gemma-embedding")
_IN_A_HOME = ".ollama/models"
# Ollama keeps a model that it has converted under such a name too, and hides it from its list.
_HIDDEN = re.compile(r"llamacpp:[\da-f]{64}")


@dataclass(frozen=True)
class StoredModel:
    name: str
    files: dict[str, Path]  # path within a store → the real file
    weights: str | None  # the GGUF file, which an MLX model lacks
    digest: str
    embeds: bool
    changed: float
    requires: str | None  # the oldest release that loads the model
    lacks_tools: bool


def user_stores() -> list[Path]:
    """A container's store counts only if we may read it where it lies on this machine."""
    profile = profiles.load("ollama")
    server = own.find(profile)
    if server and server.container:
        folder = server.outside(place_in(server))
        return [folder] if folder and os.access(folder / "manifests", os.R_OK) else []
    variables = environment.of_own_server(profile)
    if chosen := variables.get("OLLAMA_MODELS"):
        start = server.folder if server and server.folder else Path.cwd()
        return [start / Path(chosen).expanduser()]
    if server and server.variables and "HOME" in server.variables:
        return [Path(place_in(server))]
    return _default_stores()


def _default_stores() -> list[Path]:
    return [Path.home() / _IN_A_HOME, *SERVICE_STORES]


def known_only_while_running() -> str | None:
    """Returns the running server's store, unless it would be found with that server stopped."""
    stores = user_stores()
    named = ollama_settings.environment().get("OLLAMA_MODELS")
    usual = [Path(named).expanduser()] if named else _default_stores()
    return str(stores[0]) if stores and stores[0] not in usual else None


def place_in(server: OwnServer) -> str:
    """Returns the store's path as that server knows it."""
    home = server.setting(["HOME"]) or "/root"
    return server.setting(["OLLAMA_MODELS"]) or f"{home}/{_IN_A_HOME}"


def closed() -> InputError | None:
    """Says how to open a store that this user may not read, since it would pass for empty."""
    for store in user_stores():
        way = [*reversed(store.parents), store]
        # The first folder that cannot be entered hides whether the others exist.
        blocked = next((path for path in way if not os.access(path, os.X_OK)), None)
        if blocked and os.path.lexists(blocked):
            command = f"sudo setfacl -m u:$USER:x {shlex.quote(str(blocked))}"
        elif not blocked and not all(os.access(path, os.R_OK) for path in _parts(store)):
            command = f"sudo setfacl -R -m u:$USER:rX {shlex.quote(str(store))}"
        else:
            continue
        return InputError(
            f"You may not read Ollama's models in {store}.",
            f"`{command}` lets you read them, and changes nothing else.",
        )
    return None


def _parts(store: Path) -> Iterator[Path]:
    for folder in ("blobs", "manifests", "manifests-v2"):
        if (store / folder).exists():
            yield store / folder
        for parent, folders, names in os.walk(store / folder):
            yield from (Path(parent, name) for name in (*folders, *names) if "partial" not in name)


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
    seen = set()
    with suppress(OSError):
        for manifest in (
            *sorted(store.glob("manifests-v2/*/*/*/*")),
            *sorted(store.glob("manifests/*/*/*/*")),
        ):
            with suppress(OSError, ValueError, LookupError, TypeError, InputError):
                model = _read(store, manifest)
                if model.name not in seen and not _HIDDEN.fullmatch(model.name):
                    seen.add(model.name)
                    yield model


def write(store: Path, name: str, weights: Path, layers: Mapping[str, str], family: str) -> None:
    """Make a store of one model. `layers` maps a kind, such as `template`, to its text."""
    config = {"model_format": "gguf", "model_family": family, "model_families": [family]}
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": _write_blob(
            store, "application/vnd.docker.container.image.v1+json", json.dumps(config).encode()
        ),
        "layers": [_write_blob(store, WEIGHTS, weights.read_bytes())],
    }
    write_manifest(store, name, manifest, layers)


def write_manifest(
    store: Path, name: str, base: Mapping[str, Any], layers: Mapping[str, str]
) -> None:
    """Writes a copy of the manifest `base`, in which `layers` replace those of their kinds."""
    added = [_write_blob(store, _LAYER + kind, text.encode()) for kind, text in layers.items()]
    kept = [one for one in base["layers"] if one["mediaType"].removeprefix(_LAYER) not in layers]
    path = store / manifest_path(name)
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({**base, "layers": kept + added}))


def point_at(store: Path, name: str, digest: str, size: int) -> None:
    """Gives the model other weights. An empty blob holds their place, until a link takes it."""
    model = find(name, [store])
    if not (model and model.weights):
        return
    manifest = json.loads(model.files[manifest_path(name)].read_bytes())
    for layer in manifest["layers"]:
        if layer["mediaType"] == WEIGHTS:
            (store / blob_of(layer)).unlink()
            layer |= {"digest": f"sha256:{digest}", "size": size}
            (store / blob_of(layer)).touch()
    for layout in ("manifests", "manifests-v2"):
        remove_tree(store / layout)
    write_manifest(store, name, manifest, {})


def parameters(name: str, files: Mapping[str, Path]) -> dict[str, Any]:
    """The options that a model sets for itself."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        for layer in json.loads(files[manifest_path(name)].read_bytes())["layers"]:
            if layer["mediaType"] == f"{_LAYER}params":
                return dict(json.loads(files[blob_of(layer)].read_bytes()))
    return {}


def _write_blob(store: Path, media_type: str, data: bytes) -> dict[str, object]:
    digest = hashlib.sha256(data).hexdigest()
    (store / "blobs").mkdir(exist_ok=True)
    (store / "blobs" / f"sha256-{digest}").write_bytes(data)
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}


def _read(store: Path, path: Path) -> StoredModel:
    """The model always gets a manifest in the old layout, so that every version finds it."""
    layout, host, namespace, model, tag = path.parts[-5:]
    host = _DEFAULT_PLACE[0] if host == "ollama.com" else unquote(host)
    name = f"{host}/{namespace}/{model}:{tag}".removeprefix(f"{_DEFAULT_PLACE[0]}/")
    top, files = json.loads(path.read_bytes()), {path.relative_to(store).as_posix(): path}
    # A list has a child for each runner, of which only some were pulled. Old versions know `ggml`.
    children = sorted(top.get("manifests", ()), key=lambda child: child.get("runner") != "ggml")
    present = [store / blob_of(child) for child in children if (store / blob_of(child)).exists()]
    manifests = {file: json.loads(file.read_bytes()) for file in (present if children else [path])}
    layers = [layer for one in manifests.values() for layer in (one["config"], *one["layers"])]
    files |= {blob: store / blob for blob in map(blob_of, layers)}
    files |= {file.relative_to(store).as_posix(): file for file in present}
    if layout == "manifests-v2":  # In this layout a manifest is a blob too.
        files[f"blobs/sha256-{hashlib.sha256(path.read_bytes()).hexdigest()}"] = path
    for file in files.values():
        file.open("rb").close()  # An incomplete or unreadable model raises here.
    kinds = {layer["mediaType"]: blob_of(layer) for layer in reversed(layers)}
    main = max(
        manifests,
        key=lambda file: any(one["mediaType"] == WEIGHTS for one in manifests[file]["layers"]),
    )
    config = json.loads((store / blob_of(manifests[main]["config"])).read_bytes())
    template = kinds.get(f"{_LAYER}template")
    has_parser = config.get("parser") or config.get("renderer")
    lacks_tools = template and not has_parser and b".Tools" not in (store / template).read_bytes()
    return StoredModel(
        name.removeprefix(f"{_DEFAULT_PLACE[1]}/"),
        files | {manifest_path(name): main},
        kinds.get(WEIGHTS),
        digest=(kinds.get(WEIGHTS) or kinds[_TENSOR]).removeprefix("blobs/sha256-"),
        embeds=config.get("model_family") in _EMBEDDING_FAMILIES or "embed" in model,
        changed=path.lstat().st_mtime,
        requires=str(config.get("requires") or "").removeprefix("v") or None,
        lacks_tools=bool(lacks_tools),
    )


def blob_of(layer: Mapping[str, str]) -> str:
    if not re.fullmatch("sha256[:-][0-9a-f]{64}", layer["digest"]):
        raise ValueError(layer["digest"])
    return f"blobs/{layer['digest'].replace(':', '-')}"
