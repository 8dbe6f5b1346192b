"""Names for people who know no version number: `latest`, `installed`, a series and a date."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta

from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.versions import INSTALLED, LATEST, RECENT, SINCE, Span, Wanted
from regbisect.errors import InputError
from regbisect.servers.profile import Profile, fill

Dates = Mapping[str, str | None]  # of the releases on offer
_RECENT = timedelta(days=183)


def may_have(wanted: Wanted) -> bool:
    ends = versions.ends_of(wanted)
    return any(
        end in (LATEST, INSTALLED) or re.fullmatch(rf"{SINCE}[\w-]+|\d+\.\d+", end) for end in ends
    )


def spelt_out(wanted: Wanted, dates: Dates, profile: Profile) -> Wanted:
    """A series opens a range with its first release, and otherwise stands for its last."""
    known = versions.stable(dates)
    known = [*filter(versions.is_build, known)] or known

    def release(name: str, *, opens: bool) -> str:
        series = [one for one in known if one.startswith(f"{versions.plain(name)}.")]
        if name == INSTALLED:
            return _required(profile)
        if name == LATEST and known:
            return known[-1]
        return name if versions.plain(name) in dates or not series else series[0 if opens else -1]

    def span(first: str, last: str) -> Span:
        if first == SINCE + RECENT:
            return _recent(
                known, dates, profile, None if last == LATEST else release(last, opens=False)
            )
        if first.startswith(SINCE):
            end = release(last, opens=False)
            return Span(
                _on(
                    first[1:],
                    [
                        one
                        for one in known
                        if versions.order(one) <= versions.order(versions.plain(end))
                    ],
                    dates,
                ),
                end,
            )
        return Span(release(first, opens=first != last), release(last, opens=False))

    return tuple(span(one.first, one.last) for one in wanted)


def installed(profile: Profile) -> str | None:
    """The binary is pointed at a closed port, or it would ask the user's running server."""
    if not (binary := profile.binary and shutil.which(profile.binary)):
        return None
    place = {"host": "127.0.0.1", "port": 1}
    env = {
        name: fill(value, place) for name, value in profile.env.items() if value == "{host}:{port}"
    }
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(
            [binary, *profile.version],
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=120,
            check=False,
        ).stdout.decode(errors="replace")
        if found := re.findall(
            r"(?im)(?:^|version(?: is|:)? )[vb]?(\d{4,}\b|\d+(?:\.\d+)+(?:-?rc\d+)?)", said
        ):
            return str(found[-1])
    return None


def _required(profile: Profile) -> str:
    if not (version := installed(profile)):
        raise InputError(
            f"No {profile.binary} that tells its version is on your PATH.",
            "`regbisect versions` lists the releases to name instead.",
        )
    return version


def _recent(known: list[str], dates: Dates, profile: Profile, end: str | None) -> Span:
    """Six months up to the installed version. One that is older still is the start."""
    own = installed(profile)
    older = [
        one
        for one in known
        if own and versions.comparable(one, own) and versions.order(one) <= versions.order(own)
    ]
    last = end or (older or known or [LATEST])[-1]
    first = _on(str(date.today() - _RECENT), known, dates)
    if versions.order(first) < versions.order(last):
        return Span(first, last)
    if last != known[-1] and not end:
        return Span(last, known[-1])
    return Span(
        _on(str(date.fromisoformat(dates.get(last) or str(date.today())) - _RECENT), known, dates),
        last,
    )


def _on(day: str, known: list[str], dates: Dates) -> str:
    """The newest release on that day, or else the oldest that there is."""
    if not (dated := [one for one in known if dates[one]]):
        raise InputError(
            "This source gives its releases no dates.", "Name --versions, or another --from."
        )
    return [dated[0], *(one for one in dated if str(dates[one]) <= day)][-1]
