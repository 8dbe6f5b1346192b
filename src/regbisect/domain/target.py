"""What a round launches, and the forms in which it can be launched."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Literal, NewType

from regbisect.domain.text import Name, Ours, Published, Settings, Words

Gpu = Literal["nvidia", "amd", "intel", "apple"]
TargetId = NewType("TargetId", int)  # An id means nothing outside its job.
# A search derives a target from the user's by changing one of these. With `held`, the installer
# chooses the packages that the pins leave open.
Derivation = Literal["settings", "requests", "hunks", "pins", "held"]


# These words of a configuration name a part of the target itself. Each maps to its field.
PARTS = {
    "model": "model",
    "scenario": "scenario",
    "server": "server",
    "version": "version",
    "from": "source",
}


@dataclass(frozen=True)
class Revision:
    """`name` is a release without its prefix, a full SHA, or the path of a local binary."""

    source: Ours
    name: Name
    label: Name
    commit: Ours | None = None
    subject: Name | None = None
    date: Ours | None = None
    url: Published | None = None
    files: tuple[Name, ...] = ()

    @property
    def is_bare_commit(self) -> bool:
        """A tagged release goes by its number, also where it is built from its commit."""
        return self.name == self.commit


@dataclass(frozen=True)
class Configuration:
    """One `--config`, crossed with one value of each `--vary`."""

    name: Name | None = None
    config: Name | None = None
    varied: Settings = field(default_factory=dict)
    options: Settings = field(default_factory=dict)
    env: Settings = field(default_factory=dict)
    flags: Words = ()
    model_dir: Name | None = None
    scenario: Name | None = None
    unset: tuple[Name, ...] = ()  # The user's variables and flags of these names are left out.
    model: Name | None = None  # `model` and the next three take the place of the job's own.
    server: Name | None = None
    version: Name | None = None
    source: Name | None = None

    @property
    def work(self) -> tuple[str | None, ...]:
        """Configurations that share a workload have the same value here."""
        return self.scenario, self.model, self.server

    @property
    def names_its_program(self) -> bool:
        return bool(self.server or self.version or self.source)


@dataclass(frozen=True)
class Target:
    """Everything that can differ between two launches."""

    id: TargetId
    revision: Revision  # The revision names its source.
    configuration: Configuration
    pins: dict[Published, Published] = field(default_factory=dict)  # The key is the dependency.
    copy: int = 0  # A target that was named twice differs only in this number.
    server: Name = ""
    workload: int = 0  # The model and the scenario are stored under this id.
    derived: Derivation | None = None
    type: Literal["target"] = "target"

    @property
    def name(self) -> str:
        """`result.json` calls it by this and by its variant."""
        return self.revision.name + self._pinned

    @property
    def variant(self) -> str | None:
        if self.derived == "requests":
            return f"{self.configuration.name or ''} requests-{self.workload}".strip()
        return self.configuration.name

    @property
    def artifact_label(self) -> str:
        return self.revision.label + short(self._pinned)

    @property
    def label(self) -> str:
        return f"{self.artifact_label} {self.variant or ''}".strip()

    @property
    def artifact_key(self) -> tuple[object, ...]:
        """Targets that launch the same files have the same key."""
        is_resolved = self.derived == "held"
        return self.server, self.revision.source, self.name, is_resolved

    def shares_source(self, other: "Target") -> bool:
        return (self.server, self.revision.source) == (other.server, other.revision.source)

    def is_same(self, other: "Target") -> bool:
        own = self.artifact_key, self.configuration, self.workload, self.copy
        return own == (other.artifact_key, other.configuration, other.workload, other.copy)

    @property
    def _pinned(self) -> str:
        pins = "".join(f"+{name}-{version}" for name, version in sorted(self.pins.items()))
        return pins if len(self.pins) < 2 else f"+pins-{sha256(pins.encode()).hexdigest()[:10]}"


@dataclass(frozen=True)
class Program:
    """Files on this machine. `built_at` is the path where they believe themselves to be."""

    folder: Path
    binary: Path | None
    search_paths: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    built_at: Path | None = None
    env: dict[str, str] = field(default_factory=dict)  # The user's own variables win over these.
    is_uncompiled: bool = False  # The first launch compiles the Python modules that it imports.


@dataclass(frozen=True)
class Image:
    id: str
    gpu: Gpu | None = None
    binary: str | None = None  # By default the profile says where it lies in an image.


Artifact = Program | Image


@dataclass(frozen=True)
class Delivery:
    artifact: Artifact
    digest: str | None = None
    built: bool = False  # The artifact was compiled just now, and not downloaded or cached.
    packages: dict[str, str] = field(default_factory=dict)  # name → version, of all that it holds
    options: tuple[str, ...] = ()  # The recipe was given these options.
    lacks_checksum: bool = False  # The makers publish none, so only the size was checked.


def short(name: str) -> str:
    return re.sub(r"\b([0-9a-f]{10})[0-9a-f]{30,54}\b", r"\1", name)
