"""What one step of `watch` compares, given its history."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from regbisect import scenario as scenarios
from regbisect.artifacts.models import synthetic
from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import LATEST, Span, Wanted
from regbisect.domain.history import Night, open_alerts
from regbisect.domain.options import DEFAULTS, OPTIONS
from regbisect.domain.records import Start, Watching
from regbisect.domain.secrets import has_mask
from regbisect.domain.spec import Spec
from regbisect.domain.target import Revision
from regbisect.errors import InputError
from regbisect.jobs.planning import trust
from regbisect.jobs.storage.histories import HistoryFolder

_RECENT = 30  # This many nights are enough to judge the next.
_FOR_ONE_STEP = ("versions", "since", "seed", "check", "max_rounds", "max_time", "history")


class Tonight(NamedTuple):
    revisions: list[Revision]  # The last revision is the head.
    watching: Watching


class Past(NamedTuple):
    nights: Sequence[Night]
    last_alert: int  # No alert has had a higher number.
    had_other_options: bool


def spec_for(history: HistoryFolder, given: dict[str, Any], *, trusted: bool) -> Spec:
    """The options that are given win over those of the earlier steps."""
    remembered = history.start()
    chosen = dict(remembered.spec.options if remembered else {})
    for name in _FOR_ONE_STEP:
        chosen[name] = DEFAULTS[name]
    if remembered and not history.is_own:
        doubts = _doubts(remembered, Spec.of("watch", **chosen), given)
        trust.require_harmless(history.folder, doubts, remembered, given, trusted=trusted)
    chosen |= given | {"env": chosen.get("env", {}) | given.get("env", {})}
    for name, value in chosen["env"].items():
        if not has_mask(value):
            continue
        if name not in os.environ:
            raise InputError(f"A history does not keep {name}.", "Export it, or give it to --env.")
        chosen["env"][name] = os.environ[name]
    if masked := [name for name, value in chosen.items() if has_mask(value)]:
        flag = f"--{OPTIONS[masked[0]].flag}"
        cause = f"A history keeps nothing that could be a secret, so it lacks a part of {flag}."
        raise InputError(cause, f"Give {flag} again, in every step.")
    if chosen.get("branch") and not chosen.get("repo"):
        raise InputError("--branch needs a repository.", "Add --repo PATH.")
    if not (chosen["versions"] or chosen["since"]):
        chosen["versions"] = chosen.get("branch") or ("HEAD" if chosen.get("repo") else LATEST)
    return Spec.of("watch", **chosen)


def _doubts(remembered: Start, spec: Spec, given: dict[str, Any]) -> Iterator[trust.Doubt]:
    """Our own scenarios and models are harmless, whoever named them."""
    named = dict(given)
    if spec.launch.scenario in scenarios.built_in():
        named["scenario"] = spec.launch.scenario
    if spec.launch.model in synthetic.NAMES:
        named["model"] = spec.launch.model
    return trust.of_the_options(spec, remembered, {}, named)


def has_other_options(history: HistoryFolder, spec: Spec) -> bool:
    """A masked option cannot be compared, and counts as unchanged."""
    remembered = history.start()
    before = remembered.spec.options if remembered else {}
    lasting = [name for name in before if name not in _FOR_ONE_STEP]
    return any(
        not has_mask(before[name]) and before[name] != spec.options[name] for name in lasting
    )


def tonight(
    source: Source, wanted: Wanted, past: Past, machine: Mapping[str, str]
) -> Tonight | None:
    """Returns None if nothing is new. A head that could not be measured is tried again."""
    nights = past.nights
    named = source.resolve(wanted)
    head = _exact(source, named[-1].name)
    worked = [night for night in nights if night.is_reference]
    is_old = bool(nights) and nights[-1].head.name == head.name
    is_measured = is_old and nights[-1].is_reference and nights[-1].machine == machine
    if is_measured and not past.had_other_options:
        return None
    if worked:
        names = [night.head.name for night in reversed(worked)]
        last = _first_known(source, names) or head
        base = _first_known(source, [nights[-1].base]) or last
        is_whole = (base.name, last.name) == (nights[-1].base, names[0])
        notes: tuple[str, ...] = () if is_whole else ("rewritten",)
    else:
        base = last = _exact(source, named[0].name)
        notes = ()
    revisions = {revision.name: revision for revision in (base, last) if revision.name != head.name}
    watching = Watching(
        base.name,
        last.name,
        tuple(nights[-_RECENT:]),
        tuple(open_alerts(nights)),
        past.last_alert,
        dict(machine),
        notes,
    )
    return Tonight([*revisions.values(), head], watching)


def _exact(source: Source, name: str) -> Revision:
    """A branch's name would mean another commit tomorrow."""
    return source.resolve((Span(name, name),))[0]


def _first_known(source: Source, names: Sequence[str]) -> Revision | None:
    """A force-push may have taken commits away, and a source its releases."""
    for name in dict.fromkeys(names):
        with suppress(InputError):
            return _exact(source, name)
    return None
