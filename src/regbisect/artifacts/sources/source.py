"""What every source is given, and what it does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources import aliases, installation, versions
from regbisect.artifacts.sources.binaries import find_binary
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.versions import AS_INSTALLED, Span, Wanted
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.spec import SourceSpec
from regbisect.domain.target import Delivery, Gpu, Revision, Target
from regbisect.errors import Untestable
from regbisect.execute.probes import nvml
from regbisect.servers.profile import Cuda12, Profile

if TYPE_CHECKING:
    from regbisect.artifacts.sources.upstream import Upstream


@dataclass(frozen=True)
class Context:
    profile: Profile
    cache: Cache
    progress: Progress
    gpu: Gpu | None
    spec: SourceSpec = field(default_factory=SourceSpec)
    repository: Repository | None = None
    features: tuple[str, ...] = ()  # what the models need of the server, such as `mlx`
    listed: dict[Path, bool] = field(default_factory=dict)  # listing → whether it is whole
    histories: dict[str, "Upstream"] = field(default_factory=dict)  # Each is fetched only once.

    def binary_in(self, folder: Path, usual: str | None = None) -> Path | None:
        """Raises if the binary is missing, or a start command would find the user's own server."""
        name = self.spec.binary or self.profile.binary or usual
        binary = find_binary(folder, name) if name else None
        if self.profile.needs_binary and not binary:
            raise Untestable(f"it installs no {name}; name the server with --server or --binary")
        return binary

    def for_older_driver(self, version: str) -> Cuda12 | None:
        """With an NVIDIA driver from before CUDA 13, every release is built for CUDA 12."""
        builds = self.profile.cuda_12
        driver = builds and self.gpu == "nvidia" and nvml.cuda_version()
        if not (builds and driver and driver < (13, 0)):
            return None
        return builds if versions.order(version) >= versions.order(builds.since) else None


class Source(ABC):
    name: str

    def __init__(self, context: Context) -> None:
        self._context = context

    def revisions(self, wanted: Wanted) -> list[Revision]:
        """Works like `resolve`, but the user's own program may be among the revisions."""
        if AS_INSTALLED not in versions.ends_of(wanted):
            return self.resolve(wanted)
        return [revision for span in wanted for revision in self._with_own(span)]

    def _with_own(self, span: Span) -> list[Revision]:
        if AS_INSTALLED not in (span.first, span.last):
            return self.resolve((span,))
        profile = self._context.profile
        installation.program(profile)
        own = Revision("local", AS_INSTALLED, AS_INSTALLED)
        if span.first == span.last:
            return [own]
        release = aliases.required(profile)
        if span.first == AS_INSTALLED:
            return [own, *self.resolve((Span(release, span.last),))]
        return [*self.resolve((Span(span.first, release),)), own]

    @abstractmethod
    def resolve(self, wanted: Wanted) -> list[Revision]:
        """The revisions, in order. Nothing is downloaded or built yet."""

    @abstractmethod
    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        """`pinned` is the digest that an earlier delivery to this job had."""

    def obtain_pinned(self, target: Target, log: Path) -> Delivery:
        """Obtains its revision with some dependencies at the versions that it pins."""
        raise Untestable("its source cannot change a dependency")

    def dates(self) -> dict[str, str | None]:
        """Every release on offer, with its day if that is known."""
        return {}

    def spelt_out(self, wanted: Wanted) -> Wanted:
        if not aliases.may_have(wanted):
            return wanted
        return aliases.spelt_out(wanted, self.dates(), self._context.profile, self.look_up_date)

    def look_up_date(self, version: str) -> str | None:
        """Returns the day of a release that the listing gives without one."""
        return None

    def lacks_installed(self, wanted: Wanted) -> str | None:
        """The user's version, if the job should end on it and this source does not have it."""
        own = installation.version(self._context.profile) if aliases.ends_on_own(wanted) else None
        return own if own and own not in self.dates() else None

    def has(self, version: str) -> bool:
        """Whether the version is on this machine already."""
        return False

    def check(self, revisions: Sequence[Revision]) -> None:
        """Raise if this machine lacks the disk or the tools for these."""
        return

    def check_search(self, names: Sequence[str]) -> None:
        """Says how much disk a search among these takes, and raises if it cannot fit."""
        return

    def doubts(self, wanted: Wanted) -> list[Message]:
        """Warns where these names may not mean what the user thinks."""
        return []

    def conditions(self) -> dict[str, object]:
        """Returns what else shapes the artifacts, and so must not change within a job."""
        return {}

    def only_builds_read(self, variable: str) -> bool:
        return False

    def is_shaped_by(self, variable: str) -> bool:
        """Whether a user could expect this environment variable to change its artifacts."""
        return False
