"""The axes along which a source's revisions can be searched."""

from regbisect.axes.commits import Commits
from regbisect.axes.per_commit import Binaries
from regbisect.axes.releases import Releases

_BY_SOURCE: dict[str, type[Releases]] = {"git": Commits, "binaries": Binaries}


def of(source: str) -> type[Releases]:
    return _BY_SOURCE.get(source, Releases)
