"""What one step of `watch` compares, given its history."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import LATEST, Span, Wanted
from regbisect.domain.history import Night, open_alerts
from regbisect.domain.journal import Start, Watching
from regbisect.domain.options import DEFAULTS
from regbisect.domain.secrets import REMOVED
from regbisect.domain.spec import Spec
from regbisect.domain.target import Revision
from regbisect.errors import InputError

_RECENT = 30  # So many nights are enough to judge the next.
_FOR_ONE_STEP = ("versions", "since", "seed", "check", "max_rounds", "max_time", "history")


class Tonight(NamedTuple):
    revisions: list[Revision]  # They end with the head.
    watching: Watching


def spec_for(remembered: Start | None, given: dict[str, Any]) -> Spec:
    """The options that are given win over those of the earlier steps."""
    chosen = dict(remembered.spec.options if remembered else {})
    for name in _FOR_ONE_STEP:
        chosen[name] = DEFAULTS[name]
    chosen |= given | {"env": chosen.get("env", {}) | given.get("env", {})}
    for name, value in chosen["env"].items():
        if value == REMOVED and name not in os.environ:
            raise InputError(f"A history does not keep {name}.", "Export it, or give it to --env.")
        if value == REMOVED:
            chosen["env"][name] = os.environ[name]
    if REMOVED in " ".join(chosen.get("server_args", ())):
        raise InputError("A history keeps no secret flag.", "Give --server-args again.")
    if chosen.get("branch") and not chosen.get("repo"):
        raise InputError("--branch needs a repository.", "Add --repo PATH.")
    if not (chosen["versions"] or chosen["since"]):
        chosen["versions"] = chosen.get("branch") or ("HEAD" if chosen.get("repo") else LATEST)
    return Spec.of("watch", **chosen)


def tonight(
    source: Source, wanted: Wanted, nights: Sequence[Night], machine: Mapping[str, str]
) -> Tonight | None:
    """It is None where neither the head nor the machine is new."""
    named = source.resolve(wanted)
    head = _exact(source, named[-1])
    worked = [night for night in nights if not night.failure]
    is_old = bool(nights) and nights[-1].head.name == head.name
    if is_old and (nights[-1].failure or nights[-1].machine == machine):
        return None
    if worked:
        names = [night.head.name for night in reversed(worked)]
        last = _first_known(source, names) or head
        base = _first_known(source, [nights[-1].base]) or last
        is_whole = (base.name, last.name) == (nights[-1].base, names[0])
        notes: tuple[str, ...] = () if is_whole else ("rewritten",)
    else:
        base = last = _exact(source, named[0])
        notes = ()
    revisions = {revision.name: revision for revision in (base, last) if revision.name != head.name}
    watching = Watching(
        base.name,
        last.name,
        tuple(nights[-_RECENT:]),
        tuple(open_alerts(nights)),
        sum(len(night.alerts) for night in nights),
        dict(machine),
        notes,
    )
    return Tonight([*revisions.values(), head], watching)


def _exact(source: Source, revision: Revision) -> Revision:
    """A branch's name would mean another commit tomorrow."""
    return source.resolve((Span(revision.name, revision.name),))[0]


def _first_known(source: Source, names: Sequence[str]) -> Revision | None:
    """A force-push may have taken commits away, and a source its releases."""
    for name in dict.fromkeys(names):
        with suppress(InputError):
            return source.resolve((Span(name, name),))[0]
    return None
