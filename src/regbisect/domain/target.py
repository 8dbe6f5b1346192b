"""What a round launches, and the forms in which it can be launched."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NewType

from regbisect.domain.text import Ours, Settings, Words

Gpu = Literal["nvidia", "amd", "intel", "apple"]
TargetId = NewType("TargetId", int)  # means nothing outside its job


@dataclass(frozen=True)
class Revision:
    """`name` is a release without its prefix, a full SHA, or the path of a local binary."""

    source: Ours
    name: str
    label: str
    commit: str | None = None
    subject: str | None = None
    date: str | None = None
    url: str | None = None
    files: tuple[str, ...] = ()
    is_trial: bool = False  # a search made it
    is_resolved: bool = False  # the installer chooses the packages that its pins leave open


@dataclass(frozen=True)
class Configuration:
    """One `--config`, crossed with one value of each `--vary`."""

    name: str | None = None
    config: str | None = None
    varied: Settings = field(default_factory=dict)
    options: Settings = field(default_factory=dict)
    env: Settings = field(default_factory=dict)
    flags: Words = ()
    model_dir: str | None = None
    scenario: str | None = None
    is_trial: bool = False  # a search made it


@dataclass(frozen=True)
class Target:
    """`pins` maps a dependency to its revision. `copy` tells apart a target named twice."""

    id: TargetId
    revision: Revision
    configuration: Configuration
    pins: dict[str, Ours] = field(default_factory=dict)
    copy: int = 0
    type: Literal["target"] = "target"

    @property
    def label(self) -> str:
        return f"{self.revision.label} {self.configuration.name or ''}".strip()

    @property
    def is_trial(self) -> bool:
        return self.revision.is_trial or self.configuration.is_trial

    @property
    def artifact_key(self) -> tuple[object, ...]:
        """Equal for targets that launch the same files."""
        return self.revision.source, self.revision.name, *sorted(self.pins.items())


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
    packages: dict[str, str] = field(default_factory=dict)  # name → version, of all that it holds
    options: tuple[str, ...] = ()  # that its recipe was given


def short(name: str) -> str:
    return re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30,54}\b", r"\1", name)
