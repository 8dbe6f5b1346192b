"""The server profile, source and probes that a job's settings call for."""

from dataclasses import dataclass

from regbisect import probes as gpu_probes
from regbisect.cache import Cache
from regbisect.domain.progress import Progress
from regbisect.domain.settings import Settings
from regbisect.errors import InputError
from regbisect.models.library import Library
from regbisect.probes.probe import Probe
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile
from regbisect.sources import Source, choice, versions
from regbisect.sources.catalogue import Context
from regbisect.sources.git.builds import Builds
from regbisect.sources.git.repository import Repository, try_git
from regbisect.sources.local import Local
from regbisect.sources.versions import Span, Wanted


@dataclass(frozen=True)
class Equipment:
    settings: Settings
    progress: Progress
    cache: Cache
    probes: list[Probe]
    profile: Profile
    repository: Repository | None

    @classmethod
    def gather(cls, settings: Settings, progress: Progress) -> "Equipment":
        cache = Cache()
        repository = Repository(settings.repo, cache) if settings.repo else None
        profile = profiles.load(settings.server or _detect_server(repository))
        probes = [] if settings.command else gpu_probes.detect()
        return cls(settings, progress, cache, probes, profile, repository)

    @property
    def library(self) -> Library:
        return Library(self.profile, self.cache, self.progress)

    @property
    def wanted(self) -> Wanted:
        settings = self.settings
        if settings.good and settings.bad:
            ends = (settings.good.strip(), settings.bad.strip())
            local = any(map(versions.is_path, ends))
            return tuple(Span(end, end) for end in ends) if local else (Span(*ends),)
        return versions.parse(settings.versions or "")

    def source(self, name: str) -> Source:
        """This may list releases, to pick a source for `auto`."""
        settings = self.settings
        gpu = self.probes[0].vendor if self.probes else None
        context = Context(self.profile, self.cache, self.progress, gpu)
        if self.repository:
            return Builds(self.repository, context, settings)
        if name == "local" or (name == "auto" and self._names_files()):
            return Local(None if settings.command else settings.binary or self.profile.binary)
        if name == "git" or settings.build:
            raise InputError("Building commits needs a repository.", "Add --repo PATH.")
        if settings.command and (name in ("auto", "docker") or settings.image):
            raise InputError("--command needs files to run in.", "Add --repo PATH.")
        if name == "auto" and not settings.image:
            return choice.automatic(self.wanted, context)
        return choice.named("docker" if settings.image else name, context, settings.image)

    def _names_files(self) -> bool:
        return any(versions.is_path(span.first) for span in self.wanted)


def _detect_server(repository: Repository | None) -> str:
    head = try_git(repository.theirs, "rev-parse", "--verify", "HEAD") if repository else ""
    return profiles.detect(lambda path: repository.read(head, path) if repository and head else "")
