"""Traces both sides in turn, and names the kernels whose device time rose."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from regbisect.domain.journal import Explained
from regbisect.domain.launch import Launch, Trace, TracerName, completed
from regbisect.domain.result import DeviceTime, Explanation
from regbisect.domain.target import TargetId
from regbisect.errors import LaunchFailed, NoProfiler
from regbisect.findings import setups
from regbisect.jobs.phases.phase import Case, Phase, explains
from regbisect.search.budget import COMPARING
from regbisect.search.order import balanced
from regbisect.search.trial import Trial
from regbisect.stats.assess import ALPHA
from regbisect.stats.kernels import HOST, Traces

_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 12
_ENOUGH = 0.6  # This is a share of the slowdown.
_MOST_DRAWN = 10
_BY_BACKEND: dict[str, TracerName] = {"vulkan": "vulkan", "cuda": "nsys"}


def _explain(case: Case, trial: Trial) -> Explained | None:
    sides = _sides(case)
    tracers = {_tracer(case, side) for side in sides} - {None}
    if not tracers and "kernels" not in case.spec.search.only:
        return None
    if case.finding and not case.finding.scale.metric.is_about_requests:
        return _absent("the requests' device time cannot show this metric.")
    tracer = _tracer(case, sides[0])
    if not tracers:
        return _absent("they are traced on Vulkan, on CUDA and in vLLM, and the logs name none.")
    if not tracer or tracer != _tracer(case, sides[1]):
        return _absent("the two sides run on different backends, so their kernels do not compare.")
    try:
        before, after = _trace(case, trial, sides, tracer)
    except NoProfiler as error:
        return _absent(f"{error.cause}. {error.next_step}".strip())
    except LaunchFailed as error:
        return _absent(f"a traced launch failed: {error.cause}")
    return _judged(case, tracer, before, after)


def _sides(case: Case) -> tuple[TargetId, ...]:
    """The fast side comes first."""
    step = case.finding
    if not step:
        return case.journal.plan.stage.between
    return (step.old, step.new) if step.scale.direction > 0 else (step.new, step.old)


def _launches(case: Case, side: TargetId) -> list[Launch]:
    return list(case.journal.rounds(case.journal.plan.stage, side).values())


def _tracer(case: Case, side: TargetId) -> TracerName | None:
    outcomes = completed(_launches(case, side))
    if not outcomes or case.spec.launch.command:
        return None
    if case.profile.torch_profiler:
        return "torch"
    backend = setups.setup(case.journal.targets[side], outcomes).facts.get("backend", "")
    return _BY_BACKEND.get(backend.lower())


def _trace(
    case: Case, trial: Trial, sides: Sequence[TargetId], tracer: TracerName
) -> tuple[list[Trace], list[Trace]]:
    taken: dict[TargetId, list[Trace]] = {side: [] for side in sides}
    before, after = taken.values()
    # A traced launch takes about twice as long.
    seconds = 2 * sum(fmean(launch.seconds for launch in _launches(case, side)) for side in sides)
    for number in range(min(_MOST_ROUNDS, trial.budget.rounds_for(seconds))):
        order = balanced(sides, number, trial.seed)
        for side, trace in zip(order, case.lab.trace(order, number, tracer), strict=True):
            taken[side].append(trace)
        if len(before) >= _FEWEST_ROUNDS and _is_enough(case, Traces(before, after)):
            break
    return before, after


def _is_enough(case: Case, traces: Traces) -> bool:
    """Where the verdicts showed no change, a few rounds say whether any kernel stands out."""
    risen = traces.risen(case.spec.verdicts.margin, ALPHA)
    return not case.finding or sum(risen.values()) > max(0, _ENOUGH * traces.slowdown)


def _judged(case: Case, tracer: TracerName, before: list[Trace], after: list[Trace]) -> Explained:
    traces = Traces(before, after)
    risen = traces.risen(case.spec.verdicts.margin, ALPHA)
    device = DeviceTime(
        tracer,
        len(before),
        is_on_cpu=after[0].is_on_cpu,
        busy_ms=_means([one.busy_ms for one in before], [one.busy_ms for one in after]),
        idle_ms=_means([one.idle_ms for one in before], [one.idle_ms for one in after]),
        is_idle_longer=HOST in risen,
    )
    if device.is_idle_longer:
        device = replace(device, fell_back=tuple(traces.left_the_device()))
    named = tuple(kernel for kernel in traces.kernels if kernel.name in risen)
    others = [kernel for kernel in traces.kernels if kernel not in named]
    others.sort(key=lambda kernel: max(kernel.before_ms, kernel.after_ms), reverse=True)
    drawn = (*named, *others)[:_MOST_DRAWN]
    return Explained("kernels", Explanation(kernels=named, device=device), kernels=drawn)


def _means(before: Sequence[float], after: Sequence[float]) -> tuple[float, float]:
    return round(fmean(before), 1), round(fmean(after), 1)


def _absent(why: str) -> Explained:
    return Explained("kernels", Explanation(absent={"kernels": why}))


def _applies(case: Case) -> bool:
    """One kernel may have risen as another fell, so whoever asks for them needs no finding."""
    return "kernels" in case.spec.search.only or explains("kernels")(case)


KERNELS = Phase("kernels", _explain, COMPARING, _applies)
