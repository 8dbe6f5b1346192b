"""Holds requests back by known delays, and compares them with what the GPU probe measures.

The GPU must start on a request after it was sent and before its first token. Where between the two
only the server knows, so the error includes the server's own time.
"""

import math
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from regbisect.domain.events import Activity, Progress
from regbisect.domain.launch import Outcome, Terms, Timing
from regbisect.domain.messages import Message
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration
from regbisect.domain.text import code, count
from regbisect.domain.workload import Workload
from regbisect.errors import LaunchFailed, MachineError
from regbisect.execute import probes
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.jobs.lab.room import Room
from regbisect.jobs.lab.turns import Turns
from regbisect.jobs.tools import single
from regbisect.report.render.document import Block, Heading, Paragraph, Table
from regbisect.report.sections import setups
from regbisect.servers import environment

# The keys are the requests' labels.
_DELAYS = {f"{delay} ms": delay for delay in (0, 200, 400, 800)}
_TOKENS = 128  # With this many, even a small model's work fills a good part of a window.
_EARLY = "the probe saw GPU activity before the request was sent, so it counts other work"


@dataclass(frozen=True)
class Calibration:
    probe: str
    version: str
    outcome: Outcome

    def table(self) -> list[Block]:
        if not (seen := self._seen):
            return []
        rows = []
        for label, delay in _DELAYS.items():
            if timings := [timing for timing in seen if timing.request == label]:
                errors = [*map(_error, timings)]
                first = fmean(timing.values.get("ttft", math.nan) for timing in timings)
                figures = [f"{delay + fmean(errors):.0f}", f"{fmean(errors):+.0f}"]
                figures += [f"{max(errors, key=abs):+.0f}", f"{first:.0f}"]
                rows.append([str(delay), *figures, str(len(timings))])
        headers = ["Held back", "GPU activity", "Mean error", "Worst", "First token", "Requests"]
        errors = [*map(_error, seen)]
        scatter = f", with a standard deviation of {stdev(errors):.0f} ms" if errors[1:] else ""
        resolution = self.outcome.gauges.get("gpu_resolution_ms", math.nan)
        return [
            Heading(f"The {self.probe} probe on {code(self.version)}, in ms"),
            Table(headers, rows, range(len(headers))),
            Paragraph(
                f"Over {count(len(errors), 'request')} the error is {fmean(errors):+.0f} ms"
                f"{scatter}. The probe's resolution is {resolution:.0f} ms. The error includes"
                " the server's own time before it uses the GPU, which ends by the first token."
            ),
            *map(Paragraph, setups.onset_source(self.outcome.onset_source)),
        ]

    def verdict(self) -> Paragraph:
        """Raises unless the probe passes."""
        early = any(
            timing.gpu_onset_ms and timing.gpu_onset_ms[1] < _DELAYS[timing.request]
            for timing in self.outcome.timings
        )
        reason = self.outcome.absent.get(GPU_ONSET) or (_EARLY if early else None)
        if reason:
            raise MachineError(
                f"The {self.probe} probe did not pass: {reason}.",
                "Check that the server uses the GPU and that nothing else does. If so, judge by"
                " --metric ttft, and report this with the file from `regbisect doctor --save`.",
            )
        return Paragraph(
            f"The {self.probe} probe passes: within its resolution, every onset lies between the"
            " sending of its request and the first token."
        )

    @property
    def _seen(self) -> list[Timing]:
        return [timing for timing in self.outcome.timings if timing.gpu_onset_ms]


def measure(spec: Spec, repeat: int, progress: Progress) -> Calibration:
    spec = replace(spec, verdicts=replace(spec.verdicts, metrics=(GPU_ONSET,)))
    turns = Turns(progress.tell)
    with single.launcher_for(spec, progress) as launcher, scratch_folder() as logs:
        if GPU_ONSET in launcher.lacking_metrics():
            reasons = "".join(f"\n  {name}: {why}" for name, why in probes.survey().items())
            raise MachineError(
                f"No GPU was found on this machine, so there is no probe to calibrate.{reasons}",
                "Nothing was downloaded or started. --metric ttft needs no GPU.",
            )
        (draft,) = launcher.draft([Configuration(options={"num_predict": _TOKENS})], {})
        artifact, target, workload = single.obtain(
            spec, launcher, _repeated(draft, repeat), logs, progress
        )
        launcher.enter_context(Room(spec.launch, launcher, progress, [draft])).make()
        held_back = {label: delay / 1000 for label, delay in _DELAYS.items()}
        env = environment.tuning(launcher.profile) | spec.launch.env
        terms = Terms(env, logs / "server.log", [1], math.inf, held_back=held_back)
        with turns.take():
            progress.tell(Activity("launch", target.label))
            while not (served := launcher.launch(artifact, target, [workload], terms)):
                progress.tell(Message("warmed", (target.label,)))
    outcome = served[0].outcome
    if outcome.failure:
        raise LaunchFailed(f"{target.label} did not run: {outcome.failure}")
    if not outcome.onset_source:
        reasons = ". ".join(filter(None, [outcome.absent[GPU_ONSET], outcome.no_layer]))
        raise MachineError(
            f"There is no probe to calibrate: {reasons}.", "--metric ttft needs no GPU."
        )
    return Calibration(outcome.onset_source.probe, target.label, outcome)


def _repeated(draft: Workload, repeat: int) -> Workload:
    """Repeats one request under each delay. A warm-up keeps one-off costs out of the first."""
    assert draft.scenario
    request = replace(draft.scenario.requests[-1], repeat=repeat, defeat_cache=True)
    requests = tuple(
        replace(request, label=label, warmup=int(not delay)) for label, delay in _DELAYS.items()
    )
    return replace(draft, scenario=replace(draft.scenario, requests=requests))


def _error(timing: Timing) -> float:
    return timing.values[GPU_ONSET] - _DELAYS[timing.request]
