"""A dependency whose pin a commit moves, with the clone that has its history."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources.git import pins
from regbisect.artifacts.sources.git.history import History
from regbisect.artifacts.sources.git.pins import Pin
from regbisect.artifacts.sources.git.repository import Repository, is_url
from regbisect.errors import RegbisectError


@dataclass(frozen=True)
class Moved:
    old: Pin
    new: Pin
    clone: Repository | None
    commits: Sequence[str] = ()  # from the old pin to the new


def moved(
    repository: Repository, previous: str, commit: str, named: Sequence[str], cache: Cache
) -> Iterator[Moved]:
    before = pins.of(repository, previous)
    for name, new in pins.of(repository, commit).items():
        old = before.get(name)
        is_same_module = old and (new.kind != "go" or pins.root(old.place) == pins.root(new.place))
        if old and is_same_module and old.revision != new.revision:
            yield next(_with_history(repository, old, new, named, cache), Moved(old, new, None))


def clones(
    repository: Repository, pin: Pin, named: Sequence[str], cache: Cache
) -> Iterator[Repository]:
    """The user's first. One that they give as NAME=PATH serves only that dependency."""
    given = (
        text.partition("=") if "=" in text and not Path(text).exists() else ("", "", text)
        for text in named
    )
    places = [place for name, _, place in given if name in ("", pin.name, pin.key, pin.place)]
    if pin.origin:
        places.append(pin.origin if is_url(pin.origin) else str(repository.theirs / pin.origin))
    for place in places:
        with suppress(RegbisectError):
            yield Repository(place, cache)


def _with_history(
    repository: Repository, old: Pin, new: Pin, named: Sequence[str], cache: Cache
) -> Iterator[Moved]:
    for clone in clones(repository, new, named, cache):
        with suppress(RegbisectError):
            history = History(clone)
            first, last = (str(history.revision(pin.revision).commit) for pin in (old, new))
            if (base := history.merge_base(first, last)) and base != last:
                yield Moved(old, new, clone, [*dict.fromkeys([first, *history.line(base, last)])])
