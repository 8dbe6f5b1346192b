"""A line of commits, most of which have a published binary."""

from regbisect.artifacts.sources.per_commit import PerCommit
from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import Wanted
from regbisect.axes.releases import Extent, Releases
from regbisect.domain.spec import SearchSpec
from regbisect.domain.target import short
from regbisect.errors import InputError


class Binaries(Releases):
    noun = "commit"

    @classmethod
    def extent(cls, source: Source, wanted: Wanted, spec: SearchSpec) -> Extent:
        assert isinstance(source, PerCommit)
        old, new = wanted[0].first, wanted[-1].last
        line = source.line(old, new)
        if len(line) < 2:
            cause = f"From {short(old)} to {short(new)}, fewer than two commits have a binary."
            raise InputError(cause, "Name the older end first, or build them with --repo.")
        return Extent([line[0], line[-1]], [revision.name for revision in line], [])
