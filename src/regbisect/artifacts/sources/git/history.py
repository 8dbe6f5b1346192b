"""Questions about a repository's commits."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import pairwise

from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.git import snapshot
from regbisect.artifacts.sources.git.repository import Repository, git, try_git
from regbisect.artifacts.sources.versions import Span
from regbisect.domain.target import Revision, short
from regbisect.domain.text import listing
from regbisect.errors import InputError

_MOST_FILES = 50


def first_parents(parents: Mapping[str, Sequence[str]], old: str, new: str) -> list[str]:
    """`parents` has those of each commit that `new` holds and `old` lacks."""
    children = defaultdict(list)
    for commit, own in parents.items():
        for parent in own:
            children[parent].append(commit)
    descendants, waiting = {old}, [old]
    while waiting:
        found = set(children[waiting.pop()]) - descendants
        descendants |= found
        waiting += found
    line = [new]
    while line[-1] != old:
        line.append(next(parent for parent in parents[line[-1]] if parent in descendants))
    return line[::-1]


class History:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._ours = repository.ours

    @cached_property
    def releases(self) -> dict[str, str]:
        """Version → commit."""
        tags = self._tags("%(*objectname) %(objectname)")
        return {name: objects.split()[0] for name, objects in tags.items()}

    @cached_property
    def uncommitted(self) -> str:
        """The snapshot is taken once, so that all of a job means the same files by it."""
        return snapshot.take(self._repository)

    def dates(self) -> dict[str, str | None]:
        return {name: day or None for name, day in self._tags("%(creatordate:short)").items()}

    def _tags(self, fields: str) -> dict[str, str]:
        """Version → fields, for the tags that look like one."""
        layout = f"--format=%(refname:strip=2) {fields}"
        lines = git(self._repository.theirs, "for-each-ref", layout, "refs/tags").splitlines()
        named = {
            versions.plain(tag): rest for tag, _, rest in (one.partition(" ") for one in lines)
        }
        return {name: rest for name, rest in named.items() if name[0].isdigit()}

    def revision(self, revision: str) -> Revision:
        if revision == snapshot.NAME:
            return self.describe(self.uncommitted, label=revision)
        if (name := versions.plain(revision)) in self.releases:
            commit = git(self._ours, "rev-parse", f"{self.releases[name]}^{{commit}}")
            return self.describe(commit, name, name)
        for candidate in (revision, f"origin/{revision}"):
            query = ("--verify", "--quiet", "--end-of-options", f"{candidate}^{{commit}}")
            if commit := try_git(self._repository.theirs, "rev-parse", *query):
                label = short(commit) if commit.startswith(revision) else revision
                return self.describe(commit, commit, label)
        if taken := snapshot.find(self._repository, revision):
            return self.describe(taken, label=snapshot.NAME)
        if self._repository.is_shallow:
            raise self._repository.too_shallow(revision)
        near = versions.nearest(name, self.releases) if versions.is_stable(name) else []
        hint = f" The nearest tags: {listing(near)}." if near else ""
        raise InputError(
            f"The repository has no revision {revision}.{hint}",
            "Check the name, or fetch it: git fetch --tags, or git fetch origin pull/N/head:NAME.",
        )

    def expand(self, span: Span) -> list[Revision]:
        """The ends, and the stable releases between them."""
        first, last = self.revision(span.first), self.revision(span.last)
        if span.first == span.last:
            return [first]
        are_tags = first.name in self.releases and last.name in self.releases
        if are_tags and versions.comparable(first.name, last.name):
            return [*map(self.revision, versions.expand(span, self.releases))]
        if first.commit != last.commit and self.is_ancestor(str(last.commit), str(first.commit)):
            cause = f"{span.first}..{span.last} runs backwards."
            raise InputError(cause, f"Write {span.last}..{span.first}.")
        between = git(self._ours, "rev-list", "--ancestry-path", f"{first.commit}..{last.commit}")
        inside = set(between.split()) - {last.commit}
        names = [name for name in versions.stable(self.releases) if self.releases[name] in inside]
        names = [*filter(versions.is_build, names)] or names  # Only one scheme has an order.
        return [first, *map(self.revision, names), last]

    def describe(self, commit: str, name: str | None = None, label: str | None = None) -> Revision:
        # The dot keeps the line of an empty subject.
        said = git(self._ours, "log", "-1", "--format=%cs%n%P%n%s.", commit)
        day, parents, subject = said.split("\n", 2)
        files = self._changed(parents.split()[0], commit) if parents else []
        if len(files) > _MOST_FILES:
            files[_MOST_FILES:] = [f"… and {len(files) - _MOST_FILES} more"]
        url = self._url(commit)
        if subject[:-1] == snapshot.SUBJECT and snapshot.find(self._repository, commit):
            day, url = date.today().isoformat(), None
        name, label = name or commit, label or short(commit)
        return Revision("git", name, label, commit, subject[:-1], day, url, tuple(files))

    def merge_base(self, one: str, other: str) -> str | None:
        base = try_git(self._ours, "merge-base", one, other)
        if not base and self._repository.is_shallow:
            raise self._repository.too_shallow(
                f"the commits between {short(one)} and {short(other)}"
            )
        return base or None

    def line(self, old: str, new: str) -> list[str]:
        """Goes from an ancestor to its descendant, by first parents wherever they lead there."""
        listed = git(self._ours, "rev-list", "--parents", f"{old}..{new}")
        parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
        return first_parents(parents, old, new)

    def outlines(self, commits: Sequence[str]) -> list[Revision]:
        """Describes the commits in one call, and so without their files."""
        query = ("--no-walk=unsorted", "--stdin", "--format=%H %cs %s.")
        lines = git(self._ours, "log", *query, stdin="\n".join(commits)).split("\n")
        return [
            Revision("git", commit, short(commit), commit, subject[:-1], day, self._url(commit))
            for commit, day, subject in (line.split(" ", 2) for line in lines)
        ]

    def parents(self, commit: str) -> list[str]:
        return git(self._ours, "log", "-1", "--format=%P", commit).split()

    def touching(self, line: Sequence[str], paths: Sequence[str]) -> set[str]:
        """The commits of a line that differ, in these paths, from the one before."""
        pairs = "".join(f"{new} {old}\n" for old, new in pairwise(line))
        changed = git(self._ours, "diff-tree", "--stdin", "-r", "-s", "--", *paths, stdin=pairs)
        return set(changed.split())

    def reverts_of(self, commit: str, until: str) -> list[str]:
        """The commits whose message says that they revert this one, oldest first."""
        subject = git(self._ours, "log", "-1", "--format=%s", commit)
        subject = re.sub(r" \(#\d+\)$", "", subject)
        query = ("--reverse", "-z", "-i", "--grep=revert", "--format=%H %B")
        log = git(self._ours, "log", *query, f"{commit}..{until}")
        said = re.compile(
            rf'(?i)\Arevert "{re.escape(subject)}( \(#\d+\))?"|\breverts? (commit )?{commit[:7]}'
        )
        messages = (entry.partition(" ") for entry in log.split("\0"))
        return [reverting for reverting, _, message in messages if said.search(message)]

    def restoring(self, previous: str, commit: str, later: Sequence[str]) -> list[str]:
        """The later commits that put all of this one's files back as they were, unannounced."""
        files = [f":(literal){file}" for file in self._changed(previous, commit)]
        if not 0 < len(files) <= _MOST_FILES:
            return []
        touching = self.touching([commit, *later], files)
        suspects = filter(touching.__contains__, later)
        return [suspect for suspect in suspects if not self._changed(previous, suspect, *files)]

    def has(self, commit: str) -> bool:
        return try_git(self._ours, "cat-file", "-t", commit) == "commit"

    def is_ancestor(self, old: str, new: str) -> bool:
        return try_git(self._ours, "merge-base", old, new) == old

    def _changed(self, old: str, new: str, *paths: str) -> list[str]:
        names = ("diff-tree", "-r", "-z", "--name-only", "--no-renames")
        return git(self._ours, *names, old, new, "--", *paths).split("\0")[:-1]

    def _url(self, commit: str) -> str | None:
        return self._web_page and f"{self._web_page}/commit/{commit}"

    @cached_property
    def _web_page(self) -> str | None:
        remote = self._repository.config("remote.origin.url")
        match = re.search(
            r"\b(github\.com|gitlab\.com|codeberg\.org)[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", remote
        )
        return f"https://{match[1]}/{match[2]}" if match else None
