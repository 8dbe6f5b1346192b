"""The dependencies that a commit pins or moves, and how a build is given another tree of one."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources.git.history import History
from regbisect.artifacts.sources.git.repository import Repository, is_url, settings
from regbisect.errors import RegbisectError, Untestable

_ELSEWHERE = "_regbisect_dependency"  # Go's patterns pass over a leading underscore
_REQUIRE = re.compile(r"(?m)^\s*(?:require\s+)?([\w.~/-]+)\s+(v\d\S*)\s*(?://.*)?$")
_DECLARE = re.compile(r"(?is)FetchContent_Declare\s*\(\s*([\w.+-]+)([^)]*)\)")


@dataclass(frozen=True)
class Pin:
    kind: Literal["submodule", "go", "cmake"]
    name: str
    place: str  # the submodule's path, the module's, or the CMake file that declares it
    revision: str
    origin: str | None  # a folder or a URL that has its history
    key: str = ""  # FetchContent's name for it

    def folder(self, tree: Path) -> Path:
        return tree / (self.place if self.kind == "submodule" else _ELSEWHERE)

    def redirect(self, tree: Path) -> tuple[str, ...]:
        """Points the tree at `folder`. A command that this needs is returned, and not run."""
        if self.kind == "go":
            return "go", "mod", "edit", f"-replace={self.place}=./{_ELSEWHERE}"
        if self.kind == "cmake":
            variable = f"FETCHCONTENT_SOURCE_DIR_{self.key.upper()}"
            line = f'set({variable} "{self.folder(tree).as_posix()}" CACHE PATH "" FORCE)\n'
            for file in {tree / self.place, tree / "CMakeLists.txt"}:
                if file.exists():
                    file.write_bytes(line.encode() + file.read_bytes())
        return ()


def of(repository: Repository, commit: str) -> dict[str, Pin]:
    """Names each pin by the last part of its path or URL, or by more where two share that."""
    found = (
        *_submodules(repository, commit),
        *_modules(repository.read(commit, "go.mod")),
        *_fetched(repository, commit),
    )
    shared = Counter(name for name, _ in {(pin.name, pin.key or pin.place) for pin in found})
    named = (
        replace(pin, name=pin.key or pin.place) if shared[pin.name] > 1 else pin for pin in found
    )
    return {pin.name: pin for pin in named}


def root(module: str) -> str:
    """A Go module's path, without its major version."""
    return re.sub(r"/v\d+$", "", module)


def _submodules(repository: Repository, commit: str) -> Iterator[Pin]:
    listed = dict(settings(repository.ours, r"\.(path|url)$", "--blob", f"{commit}:.gitmodules"))
    files = repository.files(commit) if listed else {}
    for key, path in listed.items():
        if key.endswith(".path") and path in files:
            section = key.removesuffix(".path")
            theirs = repository.common / "modules" / section.removeprefix("submodule.")
            origin = str(theirs) if theirs.is_dir() else listed.get(f"{section}.url")
            yield Pin("submodule", posixpath.basename(path), path, files[path], origin)


def _modules(text: str) -> Iterator[Pin]:
    for module, version in _REQUIRE.findall(text):
        commit = re.search(r"\d{14}-([\da-f]{12})", version)
        revision = commit[1] if commit else version.removesuffix("+incompatible")
        path = root(module)
        origin = f"https://{path}" if re.fullmatch(r"github\.com/[^/]+/[^/]+", path) else None
        yield Pin("go", posixpath.basename(path), module, revision, origin)


def _fetched(repository: Repository, commit: str) -> Iterator[Pin]:
    read = partial(repository.read, commit)
    is_cmake = re.compile(r"(.*/)?(CMakeLists\.txt|[^/]+\.cmake)")
    cmake_files = filter(is_cmake.fullmatch, repository.files(commit))
    files = sorted(cmake_files, key=lambda file: file.count("/"))[:60]
    texts = {file: re.sub(r"(?m)^\s*#.*", "", read(file)) for file in files}
    for file, text in texts.items():
        for key, arguments in _DECLARE.findall(text):
            given = dict(re.findall(r'(GIT_REPOSITORY|GIT_TAG)\s+"?([^\s"]+)', arguments))
            if len(given) == 2:
                url = _expanded(given["GIT_REPOSITORY"], {file: text} | texts, read)
                tag = _expanded(given["GIT_TAG"], {file: text} | texts, read)
                project = posixpath.basename(url.rstrip("/")).removesuffix(".git")
                origin = None if "$" in url else url
                yield Pin("cmake", key if origin is None else project, file, tag, origin, key)


def _expanded(value: str, texts: dict[str, str], read: Callable[[str], str], depth: int = 0) -> str:
    """A variable is followed to its `set`, or to the file that it is read from."""
    if depth > 4 or not (variable := re.search(r"\$\{(\w+)\}", value)):
        return value
    name = variable[1]
    from_file = rf'(?i:file)\s*\(\s*(?:READ|STRINGS)\s+"?([^\s"]+)"?\s+{name}\b'
    from_set = rf'(?i:set)\s*\(\s*{name}\s+"?([^\s")]+)'
    from_strip = rf'STRIP\s+"?(\$\{{(?!{name}\}})\w+\}})"?\s+{name}\b'
    for file, text in texts.items():
        if found := re.search(from_file, text):
            is_from_top = re.search("(CMAKE|PROJECT)_SOURCE_DIR", found[1])
            here = "." if is_from_top else posixpath.dirname(file)
            path = posixpath.join(here, re.sub(r"^\$\{\w+\}/", "", found[1]))
            own = read(posixpath.normpath(path)).strip()
        elif found := re.search(from_set, text) or re.search(from_strip, text):
            own = found[1]
        else:
            continue
        return _expanded(value.replace(variable[0], own), texts, read, depth + 1)
    return value


@dataclass(frozen=True)
class Moved:
    old: Pin
    new: Pin
    clone: Repository | None
    commits: Sequence[str] = ()  # from the old pin to the new


@dataclass(frozen=True)
class Dependencies:
    repository: Repository
    named: Sequence[str]  # the clones that the user gave
    cache: Cache

    def moved(self, previous: str, commit: str) -> Iterator[Moved]:
        before = of(self.repository, previous)
        for name, new in of(self.repository, commit).items():
            old = before.get(name)
            if not old or old.revision == new.revision:
                continue
            if new.kind != "go" or root(old.place) == root(new.place):
                yield self._with_history(old, new)

    def clone_with(self, pin: Pin, commit: str) -> Repository:
        for clone in self._clones(pin):
            if History(clone).has(commit):
                return clone
        raise Untestable(f"no clone of {pin.name} has {commit}")

    def _clones(self, pin: Pin) -> Iterator[Repository]:
        """Yields the user's clones first. One given as NAME=PATH serves only that dependency."""
        given = (
            text.partition("=") if "=" in text and not Path(text).exists() else ("", "", text)
            for text in self.named
        )
        places = [place for name, _, place in given if name in ("", pin.name, pin.key, pin.place)]
        if origin := pin.origin:
            places.append(origin if is_url(origin) else str(self.repository.theirs / origin))
        for place in places:
            with suppress(RegbisectError):
                yield Repository(place, self.cache)

    def _with_history(self, old: Pin, new: Pin) -> Moved:
        for clone in self._clones(new):
            with suppress(RegbisectError):
                history = History(clone)
                first, last = (str(history.revision(pin.revision).commit) for pin in (old, new))
                if (base := history.merge_base(first, last)) and base != last:
                    commits = dict.fromkeys([first, *history.line(base, last)])
                    return Moved(old, new, clone, [*commits])
        return Moved(old, new, None)
