"""The binaries or the wheels that a project publishes for most of its commits."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from regbisect.artifacts.sources import pypi, upstream, versions
from regbisect.artifacts.sources.release import Releases
from regbisect.artifacts.sources.source import Context, Source
from regbisect.artifacts.sources.versions import Wanted
from regbisect.domain.spec import SourceSpec
from regbisect.domain.target import Delivery, Revision
from regbisect.errors import InputError, Untestable

_MOST_LACKING = 40  # Up to this many commits at each end may have no binary.


class PerCommit(Source):
    name = "binaries"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if not context.profile.publishes_commits:
            cause = f"{context.profile.name} publishes no binaries of its commits."
            raise InputError(cause, "Build them with --repo.")
        self._wheels = context.profile.commit_wheels

    def resolve(self, wanted: Wanted) -> list[Revision]:
        ends = (end for span in wanted for end in dict.fromkeys([span.first, span.last]))
        return [self._own(self._upstream.describe(end)) for end in ends]

    def line(self, old: str, new: str) -> list[Revision]:
        """The line runs from the first commit that has a binary to the last."""
        line = [self._own(revision) for revision in self._upstream.line(old, new)]
        first = next(filter(self._is_published, line[:_MOST_LACKING]), None)
        last = next(filter(self._is_published, line[::-1][:_MOST_LACKING]), None)
        return line[line.index(first) : line.index(last) + 1] if first and last else []

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        if self._wheels:
            return pypi.commit_wheel(self._context, self._wheels, revision, log)
        if not (build := self._builds.get(revision.name)):
            raise Untestable("no binary of it is published")
        return self._releases.obtain(Revision(Releases.name, build, build), pinned, log)

    def _is_published(self, revision: Revision) -> bool:
        if self._wheels:
            return pypi.has_wheel(self._context, self._wheels, revision)
        return revision.name in self._builds

    def _own(self, revision: Revision) -> Revision:
        return replace(revision, source=self.name)

    @cached_property
    def _upstream(self) -> upstream.Upstream:
        return upstream.of(self._context)

    @cached_property
    def _builds(self) -> dict[str, str]:
        return self._upstream.builds()

    @cached_property
    def _releases(self) -> Releases:
        """The job's ends decide which kind of archive all its commits take."""
        ends = self.resolve(versions.wanted(self._context.spec))
        builds = [self._builds[end.name] for end in ends if end.name in self._builds]
        return Releases(replace(self._context, spec=SourceSpec(versions=",".join(builds))))
