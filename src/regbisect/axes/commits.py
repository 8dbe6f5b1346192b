"""A line of commits, which knows its merges and its reverts."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from regbisect.artifacts.sources.git.builds import Builds
from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import Wanted
from regbisect.axes.releases import Extent, Releases, require_two
from regbisect.domain.code import INERT_WEIGHT
from regbisect.domain.messages import Message
from regbisect.domain.spec import SearchSpec
from regbisect.domain.target import Revision, TargetId, short
from regbisect.domain.text import listing
from regbisect.errors import InputError
from regbisect.stats.evidence import Floats

_INERT = (
    "**/*.md",
    "**/*.rst",
    "docs/**",
    "doc/**",
    ".github/**",
    ".circleci/**",
    ".gitlab-ci.yml",
    "LICENSE*",
)
_OFF_PATH = 1e-3  # the prior of a commit outside --path: unlikely, but evidence can overrule it


class Commits(Releases):
    noun = "commit"
    is_built_here = True
    source: Builds

    @classmethod
    def extent(cls, source: Source, wanted: Wanted, spec: SearchSpec) -> Extent:
        """Ends on different branches are searched from their merge base."""
        assert isinstance(source, Builds)
        history = source.history
        old, new = history.revision(wanted[0].first), history.revision(wanted[-1].last)
        require_two(old, new)
        start = history.merge_base(str(old.commit), str(new.commit))
        if start is None:
            cause = f"{old.label} and {new.label} share no history."
            raise InputError(cause, "Compare them with `regbisect run`.")
        if start == new.commit:
            raise InputError(
                f"{new.label} is older than {old.label}.",
                "Name the older end first. To look for an improvement, add --find-fix.",
            )
        commits = history.line(start, str(new.commit))
        if spec.paths and not history.touching(commits, spec.paths):
            cause = f"No commit between the ends changes {listing(spec.paths)}."
            raise InputError(cause, "--path is relative to the top of the repository.")
        base = old if start == old.commit else history.describe(start)
        caveats = [] if base is old else [Message("merge_base", (old.label, new.label, base.label))]
        return Extent([old, base, new], [base.name, *commits[1:-1], new.name], caveats)

    def target(self, position: int) -> TargetId:
        if (name := self.names[position]) not in self.revisions:
            self.revisions[name] = self.source.history.describe(name)
        return super().target(position)

    def unranked_prior(self) -> Floats:
        prior = super().unranked_prior()
        code = self.source.history.touching(
            self.commits, [f":(exclude,glob){pattern}" for pattern in _INERT]
        )
        prior[[commit not in code for commit in self.commits]] = INERT_WEIGHT
        return prior

    def prior(self) -> Floats:
        prior = super().prior()
        if self.spec.paths:
            touching = self.source.history.touching(self.commits, self.spec.paths)
            prior[[commit not in touching for commit in self.commits]] = _OFF_PATH
        return prior

    def branches(self, position: int) -> Iterator["Commits"]:
        history, previous = self.source.history, self.commits[position - 1]
        for tip in history.parents(self.commits[position]):
            base = history.merge_base(previous, tip)
            if base and tip not in (base, previous):
                yield replace(self, names=history.line(base, tip))

    def undone_at(self, position: int) -> int | None:
        history, commits = self.source.history, self.commits
        previous, step, *later = commits[position - 1 :]
        reverts = history.reverts_of(step, commits[-1]) or history.restoring(previous, step, later)
        if reverts:
            revert = reverts[0]
            self.warn(Message("reverted", (self.label(position), short(revert))))
            return bisect_left(commits, True, key=lambda later: history.is_ancestor(revert, later))
        # The commit after which it no longer reverts rewrote its lines, and may have fixed it.
        conflicts = cache(lambda at: not self.source.tree.revert(step, previous, commits[at]))
        positions = range(len(commits))
        if later and conflicts(positions[-1]):
            return bisect_left(positions, True, position + 1, key=conflicts)
        return None

    def without(self, position: int, end: TargetId) -> TargetId | None:
        previous, culprit = self.commits[position - 1 : position + 1]
        on = self.journal.targets[end].revision
        if not (commit := self.source.tree.revert(culprit, previous, str(on.commit))):
            return None
        name, label = f"{on.name}+revert-{culprit}", f"{on.label}+revert-{short(culprit)}"
        return self.journal.at(Revision(on.source, name, label, commit), self.like)

    def reverted_at_end(self, position: int) -> TargetId | None:
        if not self.spec.revert_proof:
            return None
        return self.without(position, self.target(len(self.names) - 1))
