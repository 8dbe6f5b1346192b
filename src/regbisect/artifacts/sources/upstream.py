"""The commits between two versions: from the user's clone, from ours, or from GitHub's API."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Protocol
from urllib.parse import quote

from regbisect.artifacts.sources import github, versions
from regbisect.artifacts.sources.git import patches
from regbisect.artifacts.sources.git.history import History, first_parents
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.source import Context
from regbisect.domain.code import Patches
from regbisect.domain.events import Activity
from regbisect.domain.target import Revision, short
from regbisect.errors import InputError, MachineError

_SPARE_CALLS = 25  # Without a token an hour has 60 calls, and a search among releases needs some.


class Upstream(Protocol):
    """A name is a version or a commit."""

    def line(self, old: str, new: str) -> list[Revision]:
        """The line begins with the last commit that the two share."""

    def patches(self, line: Sequence[Revision]) -> dict[str, Patches]:
        """Maps each commit after the first to its patches. Some commits may be missing."""

    def describe(self, name: str) -> Revision: ...

    def builds(self) -> dict[str, str]:
        """Maps each commit that is tagged as a build to its number."""

    def read(self, name: str, file: str) -> str: ...


def is_known(context: Context) -> bool:
    """An image or a package that the user names may come from anywhere."""
    is_own = context.spec.image or context.spec.package
    return bool(context.repository or (context.profile.upstream and not is_own))


def of(context: Context) -> Upstream:
    if context.repository:
        return Clone(context.repository)
    project = str(context.profile.upstream)
    if project not in context.histories:
        context.histories[project] = _fetched(project, context)
    return context.histories[project]


def _fetched(project: str, context: Context) -> Upstream:
    context.progress.tell(Activity("read", f"the history of {project}"))
    with suppress(MachineError):  # Git may be missing, or find no way out.
        return Clone(Repository(github.page_of(project), context.cache, is_ours=True))
    return Api(context)


class Clone:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._history = History(repository)

    def line(self, old: str, new: str) -> list[Revision]:
        first, last = self._commit(old), self._commit(new)
        if not (base := self._history.merge_base(first, last)):
            raise InputError(f"{old} and {new} share no history.", "Check the clone.")
        return self._history.outlines(self._history.line(base, last))

    def patches(self, line: Sequence[Revision]) -> dict[str, Patches]:
        return patches.along(self._repository, [str(revision.commit) for revision in line])

    def describe(self, name: str) -> Revision:
        return self._history.describe(self._commit(name))

    def builds(self) -> dict[str, str]:
        return _builds_among(self._history.releases)

    def read(self, name: str, file: str) -> str:
        return self._repository.read(self._commit(name), file)

    def _commit(self, name: str) -> str:
        return str(self._history.revision(name).commit)


class Api:
    def __init__(self, context: Context) -> None:
        self._name = str(context.profile.upstream)
        self._project = github.Project(self._name, context.cache)
        self._tag = context.profile.release.tag if context.profile.release else "v{version}"
        self._listed: dict[str, Revision] = {}

    def line(self, old: str, new: str) -> list[Revision]:
        pages = self._existing(f"compare/{self._ref(old)}...{self._ref(new)}?per_page=100")
        base = pages[0]["merge_base_commit"]
        commits = [commit for page in pages for commit in page["commits"]]
        self._listed |= {commit["sha"]: _revision(commit) for commit in (base, *commits)}
        self._listed[old] = _revision(pages[0]["base_commit"])
        parents = {
            commit["sha"]: [parent["sha"] for parent in commit["parents"]] for commit in commits
        }
        inner = {parent for own in parents.values() for parent in own}
        (tip,) = parents.keys() - inner or {base["sha"]}
        return [self._listed[commit] for commit in first_parents(parents, base["sha"], tip)]

    def patches(self, line: Sequence[Revision]) -> dict[str, Patches]:
        """Each commit takes a call, so those beyond the limit are left out."""
        found = {}
        for _, revision in pairwise(line):
            route = f"commits/{revision.commit}"
            if self._project.calls_left > _SPARE_CALLS or self._project.remembers(route):
                files = (file for page in self._project.lasting(route) for file in page["files"])
                found[str(revision.commit)] = {
                    file["filename"]: file.get("patch", "") for file in files
                }
        return found

    def describe(self, name: str) -> Revision:
        return self._listed.get(name) or _revision(self._existing(f"commits/{self._ref(name)}")[0])

    def builds(self) -> dict[str, str]:
        prefix = self._tag.partition("{")[0]
        return _builds_among(self._project.tags(prefix))

    def read(self, name: str, file: str) -> str:
        pages = self._project.lasting(f"contents/{quote(file)}?ref={self._ref(name)}")
        return base64.b64decode(pages[0]["content"]).decode(errors="replace") if pages else ""

    def _ref(self, name: str) -> str:
        version = versions.plain(name)
        is_version = "." in version or (versions.is_build(version) and len(version) < 7)
        return quote(self._tag.format(version=version) if is_version else name)

    def _existing(self, route: str) -> list[Any]:
        if not (pages := self._project.lasting(route)):
            asked = route.partition("/")[2].partition("?")[0]
            raise InputError(f"{self._name} on GitHub has no {asked}.", "Name a clone with --repo.")
        return pages


def _builds_among(tags: Mapping[str, str]) -> dict[str, str]:
    return {commit: name for name, commit in tags.items() if versions.is_build(name)}


def _revision(commit: Any) -> Revision:
    sha, details = commit["sha"], commit["commit"]
    subject, day = details["message"].partition("\n")[0], details["committer"]["date"][:10]
    return Revision("git", sha, short(sha), sha, subject, day, commit["html_url"])
