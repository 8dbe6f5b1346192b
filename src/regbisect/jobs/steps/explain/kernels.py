"""Traces both sides in turn, and names the kernels whose device time rose."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from regbisect.domain.launch import Launch, Trace, TracerName, completed
from regbisect.domain.records import Explained
from regbisect.domain.result import DeviceTime, Explanation
from regbisect.domain.target import TargetId
from regbisect.errors import LaunchFailed, NoProfiler
from regbisect.findings import setups
from regbisect.jobs.job import Job
from regbisect.search.budget import COMPARING
from regbisect.search.order import balanced
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.kernels import HOST, Traces

_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 12
_ENOUGH = 0.6  # Tracing ends once the kernels explain this share of the slowdown.
_MOST_DRAWN = 10
_BY_BACKEND: dict[str, TracerName] = {"vulkan": "vulkan", "cuda": "nsys"}


def can_be_traced(job: Job) -> bool:
    return any(_tracer(job, side) for side in job.journal.plan.stage.between)


def explain(job: Job, finding: Contrast | None) -> Explained:
    sides = job.journal.plan.stage.between
    if finding and finding.scale.direction < 0:  # The fast side comes first.
        sides = sides[::-1]
    if finding and not finding.scale.metric.is_about_requests:
        return Explained.absent("kernels", "the requests' device time cannot show this metric.")
    tracer = _tracer(job, sides[0])
    if not can_be_traced(job):
        why = "they are traced on Vulkan, on CUDA and in vLLM, and the logs name none."
        return Explained.absent("kernels", why)
    if not tracer or tracer != _tracer(job, sides[1]):
        why = "the two sides run on different backends, so their kernels do not compare."
        return Explained.absent("kernels", why)
    try:
        before, after = _trace(job, sides, tracer, has_changed=bool(finding))
    except NoProfiler as error:
        return Explained.absent("kernels", f"{error.cause}. {error.next_step}".strip())
    except LaunchFailed as error:
        return Explained.absent("kernels", f"a traced launch failed: {error.cause}")
    return _judged(job, tracer, before, after)


def _launches(job: Job, side: TargetId) -> list[Launch]:
    return list(job.journal.rounds(job.journal.plan.stage, side).values())


def _tracer(job: Job, side: TargetId) -> TracerName | None:
    outcomes = completed(_launches(job, side))
    if not outcomes or job.spec.launch.command:
        return None
    if job.profile.torch_profiler:
        return "torch"
    backend = setups.setup(job.journal.targets[side], outcomes).facts.get("backend", "")
    return _BY_BACKEND.get(backend.lower())


def _trace(
    job: Job, sides: Sequence[TargetId], tracer: TracerName, *, has_changed: bool
) -> tuple[list[Trace], list[Trace]]:
    """Where the verdicts showed no change, a few rounds say whether any kernel stands out."""
    trial = job.trial("kernels", COMPARING)
    taken: dict[TargetId, list[Trace]] = {side: [] for side in sides}
    before, after = taken.values()
    # A traced launch takes about twice as long.
    seconds = 2 * sum(fmean(launch.seconds for launch in _launches(job, side)) for side in sides)
    for number in range(min(_MOST_ROUNDS, trial.budget.rounds_for(seconds))):
        order = balanced(sides, number, trial.seed)
        for side, trace in zip(order, job.lab.trace(order, number, tracer), strict=True):
            taken[side].append(trace)
        if len(before) < _FEWEST_ROUNDS:
            continue
        if not has_changed or _is_enough(job, Traces(before, after)):
            break
    return before, after


def _is_enough(job: Job, traces: Traces) -> bool:
    risen = traces.risen(job.spec.verdicts.margin, ALPHA)
    return sum(risen.values()) > max(0, _ENOUGH * traces.slowdown)


def _judged(job: Job, tracer: TracerName, before: list[Trace], after: list[Trace]) -> Explained:
    traces = Traces(before, after)
    risen = traces.risen(job.spec.verdicts.margin, ALPHA)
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
