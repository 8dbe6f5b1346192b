"""The releases that a source offers."""

from dataclasses import dataclass

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources import choice, installation, versions
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.domain.spec import Spec
from regbisect.execute import probes
from regbisect.jobs.planning import defaults
from regbisect.servers import profile as profiles


@dataclass(frozen=True)
class Offer:
    version: str
    date: str | None
    source: str | None  # An installed version that is not on offer has no source.
    installed: bool
    cached: bool


def listed(spec: Spec, progress: Progress) -> list[Offer]:
    cache, repo = Cache(), spec.sources.repo
    repository = Repository(repo, cache) if repo else None
    profile = profiles.load(
        spec.launch.server
        or profiles.detect(repository.read_head if repository else None)
        or defaults.kind(spec, progress)
    )
    gpu = next((probe.vendor for probe in probes.detect()), None)
    source = choice.choose(Context(profile, cache, progress, gpu, spec.sources, repository))
    dates, own = source.dates(), None if spec.sources.package else installation.version(profile)
    names = versions.stable(dates)
    if spec.sources.since:
        names = versions.expand(source.spelt_out(versions.wanted(spec.sources))[0], dates)
    return [
        Offer(
            name,
            dates.get(name),
            source.name if name in dates else None,
            name == own,
            name in dates and source.has(name),
        )
        for name in sorted({*names, *filter(None, [own])}, key=versions.order)
    ]
