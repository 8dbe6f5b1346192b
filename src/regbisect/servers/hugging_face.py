"""The user's own Hugging Face token and cache."""

import json
import os
from contextlib import suppress
from pathlib import Path


def token() -> str | None:
    """Logging in saves the token in the user's home, which a launched server does not get."""
    file = Path(os.environ.get("HF_TOKEN_PATH") or _home() / "token")
    with suppress(OSError, ValueError):
        return file.read_text("utf-8").strip()
    return None


def cached(model: str) -> Path | None:
    """Returns the model's folder, if the user has downloaded all of it."""
    hub = Path(os.environ.get("HF_HUB_CACHE", _home() / "hub"))
    folder = hub / f"models--{model.replace('/', '--')}"
    with suppress(OSError, ValueError, KeyError):  # A damaged copy counts as none.
        snapshot = folder / "snapshots" / (folder / "refs/main").read_text().strip()
        if _is_whole(snapshot):
            return snapshot
    return None


def _home() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("HF_HOME") or caches / "huggingface").expanduser()


def _is_whole(snapshot: Path) -> bool:
    """A cache may hold a model's tokenizer alone, or some of its shards."""
    index = snapshot / "model.safetensors.index.json"
    shards = ["model.safetensors"]
    if index.exists():
        shards = json.loads(index.read_bytes())["weight_map"].values()
    needed = ("config.json", "tokenizer_config.json", *shards)
    return all((snapshot / name).exists() for name in needed)
