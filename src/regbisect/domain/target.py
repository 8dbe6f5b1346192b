"""A version of the server, and the forms in which it can be launched."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Gpu = Literal["nvidia", "amd", "intel", "apple"]
REVERT = "+revert-"


@dataclass(frozen=True)
class Target:
    """`name` is a release without its prefix, a full SHA, or the path of a local binary."""

    name: str
    label: str
    commit: str | None = None
    subject: str | None = None
    date: str | None = None
    url: str | None = None
    files: tuple[str, ...] = ()
    type: Literal["target"] = "target"


@dataclass(frozen=True)
class Program:
    """Files on this machine. `built_at` is the path where they believe themselves to be."""

    folder: Path
    binary: Path | None
    search_paths: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    built_at: Path | None = None


@dataclass(frozen=True)
class Image:
    id: str
    gpu: Gpu | None = None


Artifact = Program | Image


@dataclass(frozen=True)
class Delivery:
    artifact: Artifact
    digest: str | None = None
    built: bool = False  # compiled just now, as opposed to downloaded or cached


def short(name: str) -> str:
    return re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30,54}\b", r"\1", name)
