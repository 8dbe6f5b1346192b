"""Locates a night's slowdowns, and raises, grows and closes their alerts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from regbisect import axes
from regbisect.artifacts.sources.versions import Span
from regbisect.domain.history import Reading
from regbisect.domain.records import Blame, Plan, Watching
from regbisect.domain.result import Alert, TargetInfo
from regbisect.domain.target import Revision, TargetId
from regbisect.domain.text import command_words
from regbisect.errors import InputError, RegbisectError
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.steps.locate import Bisection, axis_along
from regbisect.search.line import Step
from regbisect.search.night import Slowdown
from regbisect.search.trial import Trial
from regbisect.stats import bars, trend
from regbisect.stats.agreement import AnswerScale
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale


class Alerts:
    def __init__(self, job: Job, trial: Trial, past: Watching) -> None:
        self._job, self._trial, self._journal, self._past = job, trial, job.journal, past
        self.new: list[Alert] = []
        self.grown: list[Alert] = []
        self.blames: list[Blame] = []
        self.notes: list[str] = []
        self._steps: list[Step] = []

    def check_machine(self, scale: Scale, reading: Reading, alike: Sequence[Reading]) -> None:
        if isinstance(scale, AnswerScale) or any(alert.kind == "machine" for alert in self.new):
            return
        measured = [night.machine for night in self._past.recent if night.readings]
        before, now = measured[-1] if measured else {}, self._past.machine
        changes = {
            name: (before.get(name, "none"), now.get(name, "none"))
            for name in before | now
            if before.get(name) != now.get(name)
        }
        if trend.has_moved(reading, alike, scale.margin, has_cause=bool(changes)):
            ratio = round(scale.natural(reading.shift or 0), 3) if scale.relative else None
            self._add(Alert(0, "machine", scale.metric.name, None, ratio, changes=changes))

    def tell(self, slowdown: Slowdown, *, is_sudden: bool) -> None:
        """A range that holds a step is no creep, and nor is what came within one night."""
        for step in slowdown.steps:
            last = self._journal.targets[step.proof.new].revision
            if self._is_the_benchmarks_own(last) and step.is_single:
                self.notes.append("benchmark_commit")
            if not self._was_told(step.proof.scale, last):
                self._alert("step", step.proof, last.name if step.is_single else None)
        if not slowdown.steps and not self._grows_a_creep(slowdown.ends):
            self._alert("step" if is_sudden else "creep", slowdown.ends, None)

    def _grows_a_creep(self, change: Contrast) -> bool:
        """A creep that goes on where an open one ended is the same one, and is measured whole."""
        base = TargetInfo.of(self._journal.targets[change.old].revision)
        for alert in self._past.open_alerts:
            is_same = (alert.kind, alert.metric) == ("creep", change.scale.metric.name)
            last = alert.last
            ends_at_base = last and (last.commit, last.label) == (base.commit, base.label)
            old = self._before(alert, change.new) if is_same and ends_at_base else None
            if not old:
                continue
            bar = bars.step_of(change.estimate, change.scale)
            ruling = self._trial.ask(old, change.new, change.scale, bar)
            if ruling.answer == "above":
                row = verdicts.row(self._journal, ruling.contrast)
                last = TargetInfo.of(self._journal.targets[change.new].revision)
                self.grown.append(replace(alert, ratio=row.ratio, last=last, comparison=row))
                return True
        return False

    def _before(self, alert: Alert, like: TargetId) -> TargetId | None:
        """Returns the target from before the alert's change, unless its source has lost it."""
        assert alert.comparison
        name = alert.comparison.baseline
        try:
            (revision,) = self._job.source_of(like).resolve((Span(name, name),))
        except RegbisectError:
            return None
        return self._journal.at(revision, like)

    def _alert(self, kind: Literal["step", "creep"], change: Contrast, target: str | None) -> None:
        row = verdicts.row(self._journal, change)
        old, new = (TargetInfo.of(self._journal.targets[side].revision) for side in row.sides)
        self._add(Alert(0, kind, row.metric, target, row.ratio, old, new, row))

    def _add(self, alert: Alert) -> None:
        self.new.append(replace(alert, number=self._past.alerts_so_far + len(self.new) + 1))

    def _was_told(self, scale: Scale, culprit: Revision) -> bool:
        """A force-push gives a commit another hash, and leaves its subject."""
        return "rewritten" in self._past.notes and any(
            alert.metric == scale.metric.name
            and alert.last
            and alert.last.subject == culprit.subject
            for alert in self._past.open_alerts
        )

    def _is_the_benchmarks_own(self, culprit: Revision) -> bool:
        """A commit that changes only files which the command names may change the benchmark."""
        words = command_words(self._job.spec.launch.command or "")
        named = {word.removeprefix("./") for word in words}
        return bool(culprit.files) and set(culprit.files) <= named

    def locate(self, ends: Contrast) -> list[Step]:
        """A commit that made another metric worse is the first suspect."""
        job, journal = self._job, self._journal
        if known := self._known_step(ends):
            return [known]
        old, new = (journal.targets[side].revision for side in (ends.old, ends.new))
        source, span = job.source_of(ends.new), Span(old.name, new.name)
        try:
            extent = axes.of(source.name).extent(source, (span,), job.spec.search)
        except InputError:  # The branch was reset, so no line leads from one to the other.
            return []
        plan = Plan(ends.launches[0].stage, ((ends.old, ends.new),))
        journal.append_once(plan)
        bisection = Bisection(job, replace(self._trial, phase="search"), plan, ends)
        steps = bisection.run(axis_along(job, extent.names, ends.old))
        self._steps += steps
        self.blames += map(bisection.blame, steps)
        return steps

    def _known_step(self, ends: Contrast) -> Step | None:
        for step in self._steps:
            is_other = ends.scale.metric != step.proof.scale.metric
            if is_other and not isinstance(ends.scale, AnswerScale):
                bar = bars.half_of(ends.estimate)
                ruling = self._trial.ask(step.proof.old, step.proof.new, ends.scale, bar)
                if ruling.answer == "above":
                    return replace(step, stage=ruling.stage, proof=ruling.contrast)
        return None

    def fixed(self, scale: Scale, head: TargetId) -> list[int]:
        """An alert is closed once the head is back at the level from before it."""
        fixed = []
        for alert in self._past.open_alerts:
            row = alert.comparison
            if not row or alert.metric != scale.metric.name:
                continue
            old, size = self._before(alert, head), row.size or scale.timeout_size
            if not old:
                continue
            own = replace(scale, reference=None) if isinstance(scale, AnswerScale) else scale
            bar = bars.fix_of(size, own)
            if not row.intermittent:
                bar = replace(bar, quiet_rounds=0)
            if self._trial.ask(old, head, own, bar).answer == "below":
                fixed.append(alert.number)
        return fixed
