"""Reads a user's own log of a server, of any size, as they saved or pasted it.

No pattern looks at the start of a line, so the prefixes of journald and Compose do no harm.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from regbisect.domain.result import LoggedSetup
from regbisect.errors import InputError
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile, Sightings

_BLOCK = 1_000_000  # So many characters are held at once.
_OF_THE_INSTALLATION = ("version", "driver")


def server_of(file: Path, candidates: Iterable[Profile]) -> Profile | None:
    """The first whose log the file's start looks like."""
    head = next(blocks_of(file), "")
    for profile in candidates:
        if profile.logs_like and re.search(profile.logs_like, head):
            return profile
    return None


def candidates(named: str | None) -> list[Profile]:
    """The default comes first, since its logs hold those of the llama.cpp within it."""
    if named:
        return [profiles.load(named)]
    return sorted(profiles.all_built_in(), key=lambda profile: profile.name != profiles.DEFAULT)


def blocks_of(file: Path) -> Iterator[str]:
    try:
        with file.open("rb") as stream:
            yield from blocks(stream, json.detect_encoding(stream.peek(4)[:4]))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None


def blocks(stream: IO[bytes], encoding: str = "utf-8") -> Iterator[str]:
    """Each ends with a line. Docker's own files escape the quotes within theirs."""
    with io.TextIOWrapper(stream, encoding, errors="replace") as text:
        while block := text.read(_BLOCK):
            yield (block + text.readline(_BLOCK)).replace('\\"', '"')


def setups(name: str, pieces: Iterable[str], profile: Profile) -> list[LoggedSetup]:
    """The latest set-up, after the one before the last change of version or driver, if any."""
    kept: list[dict[str, str]] = []
    for run in _runs(pieces, profile):
        if kept and all(_agree(kept[-1], run, fact) for fact in _OF_THE_INSTALLATION):
            kept[-1] = _joined(kept[-1], run, profile)
        elif run:
            kept = [*kept[-1:], run]
    return [LoggedSetup(name, facts) for facts in kept]


def _runs(pieces: Iterable[str], profile: Profile) -> Iterator[dict[str, str]]:
    """The facts from each start of the server to the next."""
    # A run that loads no model says nothing of a fact that a launch has by default.
    facts = {
        name: fact.model_copy(update={"otherwise": None})
        for name, fact in (profile.log_facts | profile.facts).items()
    }
    sightings = Sightings(facts)
    version: dict[str, str] = {}
    for piece in pieces:
        done = 0
        for start in re.finditer(profile.logs_version or "(?!)", piece):
            sightings.read(piece[done : start.start()])
            yield version | sightings.values()
            sightings, version, done = Sightings(facts), {"version": start[1]}, start.start()
        sightings.read(piece[done:])
    yield version | sightings.values()


def _agree(earlier: dict[str, str], later: dict[str, str], fact: str) -> bool:
    return fact not in earlier or fact not in later or earlier[fact] == later[fact]


def _joined(earlier: dict[str, str], later: dict[str, str], profile: Profile) -> dict[str, str]:
    joined = earlier | later
    for name, fact in (profile.log_facts | profile.facts).items():
        if fact.take == "count" and name in earlier and name in later:
            joined[name] = str(int(earlier[name]) + int(later[name]))
    return joined
