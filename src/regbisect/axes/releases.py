"""Versions in the order in which their source lists them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import Span, Wanted
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.records import Ranked
from regbisect.domain.spec import SearchSpec
from regbisect.domain.target import Revision, TargetId, short
from regbisect.errors import InputError
from regbisect.search.axis import Axis
from regbisect.stats.evidence import Floats


class Extent(NamedTuple):
    revisions: list[Revision]  # The journal records these, from the old end to the new.
    names: list[str]  # every name along the axis
    caveats: list[Message]


@dataclass
class Releases(Axis):
    is_built_here = False  # A slower release is slower for everyone, whatever the cause.

    names: Sequence[str]
    source: Source
    like: TargetId  # The axis's targets differ from this one in their revision alone.
    spec: SearchSpec
    journal: Journal
    warn: Callable[[Message], None]

    @classmethod
    def extent(cls, source: Source, wanted: Wanted, spec: SearchSpec) -> Extent:
        revisions = source.revisions(wanted)
        require_two(revisions[0], revisions[-1])
        if spec.paths:
            raise InputError("--path filters commits.", "Add --repo PATH.")
        *earlier, last = (revision.name for revision in revisions)
        names = dict.fromkeys(name for name in earlier if name != last)
        return Extent(revisions, [*names, last], [])

    def target(self, position: int) -> TargetId:
        if (name := self.names[position]) not in self.revisions:
            (self.revisions[name],) = self.source.revisions((Span(name, name),))
        return self.journal.at(self.revisions[name], self.like)

    def label(self, position: int) -> str:
        name = self.names[position]
        return self.revisions[name].label if name in self.revisions else short(name)

    def prior(self) -> Floats:
        """Takes the prior from a ranking of all these commits, scaled to a mean of one."""
        for ranked in self.journal.of(Ranked):
            if all(commit in ranked.chances for commit in self.commits[1:]):
                chances = np.array([ranked.chances[commit] for commit in self.commits[1:]])
                return np.append(1, chances / chances.mean())
        return self.unranked_prior()

    def unranked_prior(self) -> Floats:
        return super().prior()

    @cached_property
    def commits(self) -> list[str]:
        """An end may go by a release's name."""
        known = self.revisions
        return [str(known[name].commit) if name in known else name for name in self.names]

    @cached_property
    def revisions(self) -> dict[str, Revision]:
        known = (target.revision for target in self.journal.targets.values())
        return {
            revision.name: revision for revision in known if revision.source == self.source.name
        }


def require_two(old: Revision, new: Revision) -> None:
    if (old.commit or old.name) == (new.commit or new.name):
        raise InputError(f"Both ends are {old.label}.", "Name an older end and a newer one.")


@dataclass
class Pinned(Axis):
    names: Sequence[str]
    pinned_at: Callable[[str], TargetId]
    is_built_here: bool
    noun: str = "revision"

    def target(self, position: int) -> TargetId:
        return self.pinned_at(self.names[position])

    def label(self, position: int) -> str:
        return short(self.names[position])
