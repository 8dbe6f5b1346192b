"""Profiles both sides in turn, and names the functions whose time rose."""

import random
from collections import defaultdict
from statistics import median

from regbisect.domain.journal import Explained
from regbisect.domain.launch import Stacks
from regbisect.domain.result import Explanation
from regbisect.errors import NoProfiler
from regbisect.jobs.phases import Phases
from regbisect.search.rounds import Rounds
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.functions import Profiles

_FEWEST, _MOST = 4, 16  # rounds
_ENOUGH, _NEXT_TO_NONE = 0.6, 0.15  # of the slowdown
_VISIBLE = 0.002  # of all time, below which a frame is merged into its caller


def explain(phases: Phases, rounds: Rounds, step: Contrast, end: str | None) -> Explained:
    if step.scale.metric.unit.startswith("MB") or step.scale.metric.name in ("ready", "load"):
        return _absent("a profile of the requests' processor time cannot show this metric.")
    slow, fast = (step.new, step.old) if step.scale.direction > 0 else (step.old, step.new)
    pairs: list[list[tuple[Stacks, float]]] = []
    seconds = sum(one.seconds for one in (*step.before.values(), *step.after.values())) / len(
        step.after
    )
    why = "no profiled launch finished."
    for number in range(min(_MOST, rounds.budget.rounds_for(2 * seconds))):
        order = random.Random(f"{rounds.seed} {number}").sample([fast, slow], 2)
        try:
            taken = dict(zip(order, phases.lab.profile(order, number), strict=True))
        except NoProfiler as error:
            why = f"{error.cause}. {error.next_step}".strip()
            if pairs or number < 2:  # py-spy can miss a process that is starting or ending
                continue
            break
        if (before := taken[fast]) and (after := taken[slow]):
            pairs.append([before, after])
        if len(pairs) >= _FEWEST:
            part = _judged(pairs)[0]
            if (part.on_processor or 0) < _NEXT_TO_NONE or (part.explained or 0) > _ENOUGH * (
                part.on_processor or 0
            ):
                break
    if not pairs:
        return _absent(why)
    part, profiles = _judged(pairs)
    if not part.functions and not all(after > 1.02 * before for (_, before), (_, after) in pairs):
        return _absent("under the profiler, the requests did not always take longer.")
    return Explained("functions", part, _pruned(profiles))


def _judged(pairs: list[list[tuple[Stacks, float]]]) -> tuple[Explanation, Profiles]:
    profiles = Profiles(*([pair[side][0] for pair in pairs] for side in (0, 1)))
    slowdown = max(median(after - before for (_, before), (_, after) in pairs), profiles.rise, 1e-9)
    risen = profiles.risen(slowdown, ALPHA)
    explained, on_processor = (
        round(min(1, max(0, part / slowdown)), 2)
        for part in (sum(rise for _, rise in risen), profiles.rise)
    )
    return Explanation(
        tuple(function for function, _ in risen), float(explained), float(on_processor)
    ), profiles


def _pruned(profiles: Profiles) -> tuple[tuple[str, float, float], ...]:
    weights: dict[tuple[str, ...], float] = defaultdict(float)
    frames = [tuple(stack.split(";")) for stack in profiles.stacks]
    for stack, weight in zip(frames, profiles.means.sum(0), strict=True):
        for depth in range(len(stack)):
            weights[stack[: depth + 1]] += weight
    kept: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    least = _VISIBLE * profiles.means.sum()
    for stack, before, after in zip(frames, *profiles.means, strict=True):
        depth = sum(weights[stack[: at + 1]] >= least for at in range(len(stack)))
        both = kept[";".join(stack[:depth]) or "[other]"]
        both[:] = both[0] + before, both[1] + after
    return tuple(
        (stack, round(float(before), 2), round(float(after), 2))
        for stack, (before, after) in sorted(kept.items())
    )


def _absent(why: str) -> Explained:
    return Explained("functions", Explanation(absent={"functions": why}))
