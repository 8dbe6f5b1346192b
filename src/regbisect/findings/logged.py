"""What a user's logs say: what changed between two, and what is amiss in the latest."""

import math
from collections.abc import Iterator, Mapping, Sequence

from regbisect.domain.history import Night
from regbisect.domain.result import Advice, Diagnosis, LoggedSetup
from regbisect.servers.profile import Profile

_FEWEST_LOADS = 3


def diagnoses(setups: Sequence[LoggedSetup], profile: Profile) -> tuple[Diagnosis, ...]:
    if not setups:
        return ()
    old, new = setups[0].facts, setups[-1].facts
    return (*_changes(old, new, profile), *_amiss(new))


def _changes(old: dict[str, str], new: dict[str, str], profile: Profile) -> Iterator[Diagnosis]:
    """Counts grow with a log's length, so they are no part of a set-up."""
    facts = profile.log_facts | profile.facts
    for name in new:
        is_count = name in facts and facts[name].take == "count"
        if is_count or old.get(name, new[name]) == new[name]:
            continue
        remedy = None
        if setter := profile.setters.get(name):
            before, after = (setter.restoring(name, side) for side in (old, new))
            if before and before == after:  # It only follows another fact.
                continue
            remedy = Advice("set", new.get("version", ""), before) if before else None
        yield Diagnosis("setup_changed", name, values=(old[name], new[name]), remedy=remedy)


def _amiss(facts: dict[str, str]) -> Iterator[Diagnosis]:
    loads, requests = int(facts.get("model loads", 0)), int(facts.get("requests", 0))
    if loads >= _FEWEST_LOADS and 2 * loads > requests > 0:
        yield Diagnosis("reloads", "", seen={"loads": loads, "requests": requests})
    if cut := int(facts.get("truncated prompts", 0)):
        yield Diagnosis("prompt_truncated", "num_ctx", seen={"requests": cut})
    on_gpu, _, layers = facts.get("layers on the GPU", "").partition("/")
    if on_gpu != layers and on_gpu.isdigit() and layers.isdigit():
        seen = {"on_cpu": int(layers) - int(on_gpu), "layers": int(layers)}
        yield Diagnosis("layers_on_cpu", "", seen=seen)


def of_a_history(nights: Sequence[Night]) -> tuple[Diagnosis, ...]:
    """What the latest change of the machine did, if it was for the worse."""
    changes = [(night, one) for night in nights for one in night.alerts if one.kind == "machine"]
    if not changes:
        return ()
    night, alert = changes[-1]
    reading = night.readings[alert.metric]
    if not (reading.is_relative and reading.shift and reading.shift > 0):
        return ()
    seen = {"percent": round(100 * math.expm1(reading.shift)), "alert": alert.number}
    known: Mapping[str, tuple[str, ...]] = alert.changes or {"machine": ()}
    return tuple(Diagnosis("setup_changed", name, seen=seen, values=known[name]) for name in known)
