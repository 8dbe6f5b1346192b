"""A dependency whose pin a commit moves, with the clone that has its history."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources.git import pins
from regbisect.artifacts.sources.git.history import History
from regbisect.artifacts.sources.git.pins import Pin
from regbisect.artifacts.sources.git.repository import Repository, is_url, try_git
from regbisect.errors import RegbisectError, Untestable


@dataclass(frozen=True)
class Moved:
    old: Pin
    new: Pin
    clone: Repository | None
    commits: Sequence[str] = ()  # from the old pin to the new


@dataclass(frozen=True)
class Dependencies:
    repository: Repository
    named: Sequence[str]  # The user gave these clones.
    cache: Cache

    def moved(self, previous: str, commit: str) -> Iterator[Moved]:
        before = pins.of(self.repository, previous)
        for name, new in pins.of(self.repository, commit).items():
            old = before.get(name)
            if not old or old.revision == new.revision:
                continue
            if new.kind != "go" or pins.root(old.place) == pins.root(new.place):
                yield self._with_history(old, new)

    def clone_with(self, pin: Pin, commit: str) -> Repository:
        for clone in self._clones(pin):
            if try_git(clone.ours, "cat-file", "-t", commit):
                return clone
        raise Untestable(f"no clone of {pin.name} has {commit}")

    def _clones(self, pin: Pin) -> Iterator[Repository]:
        """The user's come first. One that they give as NAME=PATH serves only that dependency."""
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
