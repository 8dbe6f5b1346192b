"""Profiles both sides in turn, and names the functions whose time rose."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean, median

import numpy as np
from packaging.utils import canonicalize_name

from regbisect.artifacts.sources.pypi import PyPI
from regbisect.domain.launch import Stacks
from regbisect.domain.records import Explained
from regbisect.domain.result import Explanation, Function
from regbisect.errors import NoProfiler
from regbisect.jobs.job import Job
from regbisect.search.budget import Budget
from regbisect.search.order import TURN, balanced
from regbisect.search.trial import Trial
from regbisect.stats.assess import ALPHA, DETAIL_ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats, exceeds
from regbisect.stats.functions import Profiles

_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 16
_ENOUGH, _NEXT_TO_NONE = 0.6, 0.15  # Both are shares of the slowdown.
_LEAST_DELAY = 0.02  # The profiled requests must take longer by this share.
_VISIBLE = 0.002  # A frame with less than this share of all time is merged into its caller.
# A round holds the stacks and the milliseconds of the fast side, and then those of the slow side.
Round = tuple[tuple[Stacks, float], tuple[Stacks, float]]


def explain(job: Job, step: Contrast, budget: Budget) -> Explained:
    if not step.scale.metric.is_about_requests:
        return Explained.absent(
            "functions", "a profile of the requests' processor time cannot show this metric."
        )
    rounds, why_none = _profile(job, job.trial("functions", budget), step)
    if not rounds:
        return Explained.absent("functions", why_none)
    part, profiles = _judged(rounds)
    if not (part.functions or _is_slower(rounds)):
        return Explained.absent(
            "functions", "under the profiler, the requests were not shown to take longer."
        )
    source = job.source_of(step.new)
    if isinstance(source, PyPI):
        part = replace(part, functions=_with_callers(part, profiles, source.package))
    return Explained("functions", part, _pruned(profiles))


def _with_callers(part: Explanation, profiles: Profiles, package: str) -> tuple[Function, ...]:
    def is_own(frame: str) -> bool:
        folder = frame.rpartition("(")[2].partition("/")[0].removesuffix(".py)")
        return canonicalize_name(folder) == package

    functions = []
    for function in part.functions:
        caller = None if is_own(function.name) else profiles.caller(function.name, is_own)
        functions.append(replace(function, called_by=caller))
    return tuple(functions)


def _profile(job: Job, trial: Trial, step: Contrast) -> tuple[list[Round], str]:
    """Returns the profiled rounds, and the reason to give if there are none."""
    slow, fast = (step.new, step.old) if step.scale.direction > 0 else (step.old, step.new)
    rounds: list[Round] = []
    why_none = "no profiled launch finished."
    # A profiled launch takes about twice as long.
    seconds_a_round = 2 * 2 * fmean(launch.seconds for launch in step.launches)
    for number in range(min(_MOST_ROUNDS, trial.budget.rounds_for(seconds_a_round))):
        order = balanced([fast, slow], number, trial.seed)
        try:
            taken = dict(zip(order, job.lab.profile(order, number), strict=True))
        except NoProfiler as error:
            why_none = f"{error.cause}. {error.next_step}".strip()
            if rounds or number < TURN:  # py-spy can miss a process that is starting or ending.
                continue
            break
        before, after = taken[fast], taken[slow]
        if before and after:
            rounds.append((before, after))
        if len(rounds) >= _FEWEST_ROUNDS and _is_enough(rounds):
            break
    return rounds, why_none


def _is_enough(rounds: list[Round]) -> bool:
    part, _ = _judged(rounds)
    on_processor = part.on_processor or 0
    if on_processor >= _NEXT_TO_NONE:
        return (part.explained or 0) > _ENOUGH * on_processor
    # Only a delay that is shown can be put down to waiting.
    return _is_slower(rounds) or float(np.median(_delays(rounds))) < _LEAST_DELAY


def _is_slower(rounds: list[Round]) -> bool:
    return exceeds(_delays(rounds), _LEAST_DELAY, DETAIL_ALPHA)


def _delays(rounds: list[Round]) -> Floats:
    """Returns, for each round, the logarithm of the slow side's time over the fast side's."""
    return np.log([after / before for (_, before), (_, after) in rounds])


def _judged(rounds: list[Round]) -> tuple[Explanation, Profiles]:
    profiles = Profiles([before for (before, _), _ in rounds], [after for _, (after, _) in rounds])
    delay = median(after - before for (_, before), (_, after) in rounds)
    slowdown = max(delay, profiles.rise, 1e-9)
    risen = profiles.risen(slowdown, ALPHA)

    def share(milliseconds: float) -> float:
        return float(round(min(1, max(0, milliseconds / slowdown)), 2))

    functions = tuple(function for function, _ in risen)
    explained = share(sum(rise for _, rise in risen))
    return Explanation(functions, explained, share(profiles.rise)), profiles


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
        both[0] += before
        both[1] += after
    return tuple(
        (stack, round(float(before), 2), round(float(after), 2))
        for stack, (before, after) in sorted(kept.items())
    )
