"""Names for people who know no version number: `latest`, `installed`, a series and a date."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta

from regbisect.artifacts.sources import installation, versions
from regbisect.artifacts.sources.versions import INSTALLED, LATEST, RECENT, SINCE, Span, Wanted
from regbisect.domain.spec import SourceSpec
from regbisect.errors import InputError
from regbisect.servers.profile import Profile

Dates = Mapping[str, str | None]  # release → its day, if known
_RECENT = timedelta(days=183)
_NEARBY = 3  # Some tags have no release, so that their neighbours are tried.
_WORTH_SEARCHING = 30  # A server has about so many releases in six months.
LookUp = Callable[[str], str | None]


@dataclass(frozen=True)
class _Calendar:
    releases: list[str]
    dates: Dates
    look_up: LookUp

    def up_to(self, last: str) -> "_Calendar":
        alike = (release for release in self.releases if versions.comparable(release, last))
        kept = [release for release in alike if versions.order(release) <= versions.order(last)]
        return replace(self, releases=kept)

    def newest_on(self, day: str) -> str:
        """Falls back to the oldest release. Those beyond the listing's end are looked up."""
        dated = [release for release in self.releases if self.dates[release]]
        if by_then := [release for release in dated if str(self.dates[release]) <= day]:
            return by_then[-1]
        undated = self.releases[: self.releases.index(dated[0])] if dated else self.releases
        place = bisect_right(undated, day, key=lambda release: self.look_up(release) or day)
        nearby = undated[max(0, place - _NEARBY) : place][::-1] + undated[place : place + 1]
        for release in (*nearby, *dated):
            if self.dates[release] or self.look_up(release):
                return release
        recent = self.releases[-_WORTH_SEARCHING:] or ["OLD"]
        raise InputError(
            "This source gives its releases no dates.",
            f"Name a range, such as --versions {recent[0]}..installed, or another --from.",
        )


def may_have(wanted: Wanted) -> bool:
    ends = versions.ends_of(wanted)
    return any(
        end in (LATEST, INSTALLED) or re.fullmatch(rf"{SINCE}[\w-]+|\d+\.\d+", end) for end in ends
    )


def named_ends(spec: SourceSpec) -> list[str]:
    """Returns no ends until names such as `latest` have been spelt out."""
    if not (spec.versions or spec.good) or may_have(versions.wanted(spec)):
        return []
    return versions.ends_of(versions.wanted(spec), offered=True)


def ends_on_own(wanted: Wanted) -> bool:
    return wanted == (Span(SINCE + RECENT, LATEST),)


def spelt_out(
    wanted: Wanted, dates: Dates, profile: Profile, look_up: LookUp = lambda version: None
) -> Wanted:
    """A series opens a range with its first release, and otherwise stands for its last."""
    known = versions.stable(dates)
    known = [*filter(versions.is_build, known)] or known
    calendar = _Calendar(known, dates, look_up)

    def release(name: str, *, opens: bool) -> str:
        series = [version for version in known if version.startswith(f"{versions.plain(name)}.")]
        if name == INSTALLED:
            return required(profile)
        if name == LATEST and known:
            return known[-1]
        return name if versions.plain(name) in dates or not series else series[0 if opens else -1]

    def span(first: str, last: str) -> Span:
        end = release(last, opens=False)
        if first == SINCE + RECENT:
            return _recent(calendar, profile, None if last == LATEST else end)
        if first.startswith(SINCE):
            return Span(calendar.up_to(versions.plain(end)).newest_on(first[1:]), end)
        return Span(release(first, opens=first != last), end)

    return tuple(span(named.first, named.last) for named in wanted)


def required(profile: Profile) -> str:
    if not (version := installation.version(profile)):
        raise InputError(
            f"No {profile.binary} that tells its version runs, or is on your PATH.",
            "`regbisect versions` lists the releases to name instead.",
        )
    return version


def _recent(calendar: _Calendar, profile: Profile, end: str | None) -> Span:
    """Up to the installed release: from the one that it replaced, or from six months before it."""
    own = installation.of(profile)
    offered = calendar.up_to(own.version).releases if own.version else calendar.releases
    if not (end or offered):
        return Span(own.version or LATEST, own.version or LATEST)
    last = end or offered[-1]
    earlier = replace(calendar, releases=calendar.up_to(last).releases[:-1])
    if not earlier.releases:
        raise InputError(
            f"This source has no release before {last}, so there is nothing to look back to.",
            "Name another with --from, or compare with a newer release: --versions OLD..NEW.",
        )
    if own.previous and not end:
        return Span((earlier.up_to(own.previous).releases or earlier.releases[:1])[-1], last)
    released = calendar.dates.get(last) or calendar.look_up(last) or str(date.today())
    return Span(earlier.newest_on(str(date.fromisoformat(released) - _RECENT)), last)
