"""Turns one night's measurements into its record, with the alerts that are new."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from regbisect import axes
from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources.versions import Span
from regbisect.domain.history import HISTORY_FORMAT, Night, Reading
from regbisect.domain.journal import Blame, Compared, Plan, Watched, Watching
from regbisect.domain.launch import Launch, Stage, completed, processes
from regbisect.domain.result import Alert, TargetInfo
from regbisect.domain.target import Revision, TargetId
from regbisect.domain.text import command_words
from regbisect.errors import InputError, RegbisectError
from regbisect.findings import setups, verdicts
from regbisect.jobs.phases import answers
from regbisect.jobs.phases.phase import Case, Phase, Search
from regbisect.jobs.phases.search import Bisection, axis_along
from regbisect.search.budget import SEARCHING
from regbisect.search.line import Step
from regbisect.search.night import Slowdown, Watch
from regbisect.search.trial import Trial
from regbisect.stats import bars, trend
from regbisect.stats.agreement import AnswerScale
from regbisect.stats.assess import Rules
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale


class _Night:
    def __init__(self, case: Case, trial: Trial) -> None:
        journal = case.journal
        self._case, self._trial, self._journal = case, trial, journal
        (self._past,) = journal.of(Watching)
        (group,) = journal.plan.groups
        ids = {journal.targets[target].name: target for target in group}
        self._head = group[-1]
        case.lab.prepare(group)
        usable = [ids[name] for name in (self._past.base, self._past.last) if name in ids]
        usable = [target for target in usable if case.lab.testable(target)] or [self._head]
        self._watch = Watch(
            trial,
            journal.plan.stage,
            Rules.of(case.spec.verdicts, journal.workload(self._head)),
            usable[0],
            usable[-1],
            self._head,
            {target: name for name, target in ids.items()},
            self._locate,
        )
        self._blames: list[Blame] = []
        self._steps: list[Step] = []
        self._alerts: list[Alert] = []
        self._grown: list[Alert] = []
        self._unsure: list[Contrast] = []  # The answers of these were neither the same nor other.
        self._notes = list(self._past.notes)

    def run(self) -> Night:
        watch, journal = self._watch, self._journal
        if self._case.lab.testable(self._head):
            self._replace_a_broken_base()
            watch = self._watch
        night = Night(
            HISTORY_FORMAT,
            number=self._past.recent[-1].number + 1 if self._past.recent else 1,
            started=journal.start.started,
            head=replace(journal.targets[self._head].revision, files=()),
            base=self._past.base,
            machine=self._past.machine,
        )
        works = self._case.lab.testable(self._head) and self._head in watch.table.targets
        if not works or (self._has_lost_a_key and not self._printed(self._head)):
            return replace(night, failure=self._failure(), launches=processes(journal.of(Launch)))
        night = replace(night, held_against=watch.names[watch.base], work=self._work())
        return self._judged(night)

    def _replace_a_broken_base(self) -> None:
        """Where no build to compare with runs any more, the history goes on from the head."""
        watch = self._watch
        working = [one for one in (watch.base, watch.last) if one in watch.table.targets]
        if watch.table.targets and watch.names[(working or [watch.head])[0]] != self._past.base:
            self._notes.append("base_lost")
        if self._case.lab.testable(self._head) and working[:1] != [watch.base]:
            first = (working or [watch.head])[0]
            self._watch = replace(watch, base=first, last=first)

    def _printed(self, target: TargetId) -> set[str]:
        """The deciding keys for which a command gave more than zero."""
        table = self._watch.table
        keys = {scale.metric.name for scale in table.primary if scale.metric.is_printed}
        outcomes = completed(table.rounds[target].values())
        return {key for key in keys if any(outcome.values.get(key) for outcome in outcomes)}

    @property
    def _has_lost_a_key(self) -> bool:
        """Whether the head prints zero, or nothing, for a key that the anchor has."""
        return bool(self._printed(self._watch.base) - self._printed(self._head))

    @property
    def _is_doubtful(self) -> bool:
        """One head that loses a key may be broken. Two in a row mean it."""
        name = self._watch.names[self._head]
        earlier = [night for night in self._past.recent if night.head.name != name]
        return self._has_lost_a_key and not (earlier and "lost_key" in earlier[-1].notes)

    def _judged(self, night: Night) -> Night:
        watch, readings = self._watch, {}
        confirmed: list[Contrast] = []
        fixed: list[int] = []
        moves: dict[str, float] = {}
        for scale in watch.table.primary:
            name = scale.metric.name
            alike, same_base = self._alike(night, name), self._with_same_base(night, name)
            readings[name] = reading = watch.reading(scale, alike)
            self._check_machine(scale, reading, alike)
            slowdowns = list(watch.slowdowns(scale, reading, same_base))
            for slowdown in slowdowns:
                self._tell(slowdown)
                confirmed.append(slowdown.ends)
            if slowdowns:
                whole = [one.ends.estimate for one in slowdowns if one.ends.old == watch.base]
                moves[name] = sum(one.ends.estimate for one in slowdowns) + (
                    0 if whole else reading.last or 0
                )
            elif not self._is_doubtful and (gain := watch.gain(scale, reading, same_base)):
                moves[name] = -gain.estimate
                fixed += self._fixed(scale)
        fixed += self._check_answers(confirmed)
        self._record(confirmed)
        does_other_work = any(contrast.other_work for contrast in watch.table.overall)
        if does_other_work:
            self._notes.append("other_work")
        has_moved = bool(moves or confirmed or fixed or does_other_work)
        if self._is_doubtful:
            self._notes.append("lost_key")
        elif self._has_lost_a_key:
            has_moved = True
        for name, reading in readings.items():
            start = self._trend(name)
            head = moves.get(name, reading.head)
            readings[name] = replace(
                reading, head=head, base_trend=start, next_trend=start + head * has_moved
            )
        return replace(
            night,
            base=watch.names[watch.head if has_moved else watch.base],
            launches=processes(self._journal.of(Launch)),
            readings=readings,
            alerts=tuple(self._alerts),
            grown=tuple(self._grown),
            fixed=tuple(fixed),
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def _alike(self, night: Night, metric: str) -> list[Reading]:
        """The nights since the machine or the benchmark last changed."""
        readings: list[Reading] = []
        for earlier in filter(lambda earlier: earlier.readings, self._past.recent):
            has_new_machine = any(alert.kind == "machine" for alert in earlier.alerts)
            if earlier.work != night.work or has_new_machine:
                readings.clear()
            if earlier.work == night.work and metric in earlier.readings:
                reading = earlier.readings[metric]
                readings.append(replace(reading, shift=None) if has_new_machine else reading)
        measured = [earlier for earlier in self._past.recent if earlier.readings]
        if measured and measured[-1].work != night.work:
            self._notes.append("new_benchmark")
        return readings

    def _with_same_base(self, night: Night, metric: str) -> list[Reading]:
        return [
            earlier.readings[metric]
            for earlier in self._past.recent
            if (earlier.held_against, earlier.work) == (night.held_against, night.work)
            if earlier.head.name != night.held_against and metric in earlier.readings
        ]

    def _trend(self, metric: str) -> float:
        readings = (night.readings.get(metric) for night in reversed(self._past.recent))
        latest = next(filter(None, readings), None)
        return latest.next_trend if latest else 0

    def _check_machine(self, scale: Scale, reading: Reading, alike: Sequence[Reading]) -> None:
        measured = [night.machine for night in self._past.recent if night.readings]
        before, now = measured[-1] if measured else {}, self._past.machine
        changes = {
            name: (before.get(name, "none"), now.get(name, "none"))
            for name in before | now
            if before.get(name) != now.get(name)
        }
        if isinstance(scale, AnswerScale) or any(alert.kind == "machine" for alert in self._alerts):
            return
        if trend.has_moved(reading, alike, scale.margin, has_cause=bool(changes)):
            ratio = round(scale.natural(reading.shift or 0), 3) if scale.relative else None
            self._add(Alert(0, "machine", scale.metric.name, None, ratio, changes=changes))

    def _tell(self, slowdown: Slowdown) -> None:
        """A range that holds a step is no creep, and nor is what came within one night."""
        for step in slowdown.steps:
            last = self._journal.targets[step.proof.new].revision
            if self._is_the_benchmarks_own(last) and step.is_single:
                self._notes.append("benchmark_commit")
            if not self._was_told(step.proof.scale, last):
                self._alert("step", step.proof, last.name if step.is_single else None)
        if not slowdown.steps and not self._grows_a_creep(slowdown.ends):
            is_sudden = (slowdown.ends.old, slowdown.ends.new) == (self._watch.last, self._head)
            self._alert("step" if is_sudden else "creep", slowdown.ends, None)

    def _grows_a_creep(self, change: Contrast) -> bool:
        """A creep that goes on where an open one ended is the same one, and is measured whole."""
        base = _described(self._journal.targets[change.old].revision)
        for alert in self._past.open_alerts:
            is_same = (alert.kind, alert.metric) == ("creep", change.scale.metric.name)
            ends_at_base = alert.last and (alert.last.commit, alert.last.label) == (
                base.commit,
                base.label,
            )
            old = self._before(alert, change.new) if is_same and ends_at_base else None
            if not old:
                continue
            bar = bars.step_of(change.estimate, change.scale)
            ruling = self._trial.ask(old, change.new, change.scale, bar)
            if ruling.answer == "above":
                row = verdicts.row(self._journal, ruling.contrast)
                last = _described(self._journal.targets[change.new].revision)
                self._grown.append(replace(alert, ratio=row.ratio, last=last, comparison=row))
                return True
        return False

    def _before(self, alert: Alert, like: TargetId) -> TargetId | None:
        """The target from before the alert's change, unless its source has lost it."""
        assert alert.comparison
        name = alert.comparison.baseline
        try:
            (revision,) = self._case.source_of(like).resolve((Span(name, name),))
        except RegbisectError:
            return None
        return self._journal.at(revision, like)

    def _alert(self, kind: Literal["step", "creep"], change: Contrast, target: str | None) -> None:
        row = verdicts.row(self._journal, change)
        old, new = (_described(self._journal.targets[side].revision) for side in row.sides)
        self._add(Alert(0, kind, row.metric, target, row.ratio, old, new, row))

    def _add(self, alert: Alert) -> None:
        self._alerts.append(replace(alert, number=self._past.alerts_so_far + len(self._alerts) + 1))

    def _was_told(self, scale: Scale, culprit: Revision) -> bool:
        """A force-push gives a commit another hash, and leaves its subject."""
        return "rewritten" in self._notes and any(
            alert.metric == scale.metric.name
            and alert.last
            and alert.last.subject == culprit.subject
            for alert in self._past.open_alerts
        )

    def _is_the_benchmarks_own(self, culprit: Revision) -> bool:
        """A commit that changes only files which the command names may change the benchmark."""
        words = command_words(self._case.spec.launch.command or "")
        named = {word.removeprefix("./") for word in words}
        return bool(culprit.files) and set(culprit.files) <= named

    def _locate(self, ends: Contrast) -> list[Step]:
        """A commit that made another metric worse is the first suspect."""
        case, journal = self._case, self._journal
        if known := self._known_step(ends):
            return [known]
        old, new = (journal.targets[side].revision for side in (ends.old, ends.new))
        source = case.source_of(ends.new)
        try:
            extent = axes.of(source.name).extent(
                source, (Span(old.name, new.name),), case.spec.search
            )
        except InputError:  # The branch was reset, so no line leads from one to the other.
            return []
        plan = Plan(ends.launches[0].stage, ((ends.old, ends.new),))
        journal.append_once(plan)
        search = Search(ends, axis_along(case, extent.names, ends.old))
        bisection = Bisection(case, replace(self._trial, phase="search"), plan, search)
        bisection.run()
        self._steps += search.steps
        self._blames += map(bisection.blame, search.steps)
        return search.steps

    def _known_step(self, ends: Contrast) -> Step | None:
        for step in self._steps:
            if ends.scale.metric != step.proof.scale.metric and not isinstance(
                ends.scale, AnswerScale
            ):
                bar = bars.half_of(ends.estimate)
                ruling = self._trial.ask(step.proof.old, step.proof.new, ends.scale, bar)
                if ruling.answer == "above":
                    return replace(step, stage=ruling.stage, proof=ruling.contrast)
        return None

    def _fixed(self, scale: Scale, head: TargetId | None = None) -> list[int]:
        """An alert is closed once the head is back at the level from before it."""
        head, fixed = head or self._head, []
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

    def _check_answers(self, confirmed: list[Contrast]) -> list[int]:
        """Tells other answers, unless they are those from before an alert, which that closes."""
        watch, journal = self._watch, self._journal
        look_different = answers.plainly_differing(journal, journal.plan, watch.base, watch.head)
        if not (self._case.spec.adds_answers or look_different) or watch.base == watch.head:
            return []
        sides = answers.asking(journal, watch.base), answers.asking(journal, watch.head)
        rules = Rules.of(self._case.spec.verdicts, journal.workload(sides[0]))
        stage = Stage("changed answers", "ends", sides)
        (table,) = self._trial.compare(stage, {sides: rules}, answers.is_settled)
        change = table.lead("worse")
        if not change:
            self._unsure = [one for one in table.overall if one.verdict == "inconclusive"]
            return []
        if fixed := self._fixed(change.scale, sides[1]):
            return fixed
        self._tell(Slowdown(change, self._locate(change)))
        confirmed.append(change)
        return []

    def _record(self, confirmed: Sequence[Contrast]) -> None:
        """The report shows what was confirmed in place of the short table's rows."""
        journal = self._journal
        table = verdicts.compared(journal, journal.plan)
        rows = tuple(verdicts.row(journal, contrast) for contrast in confirmed)
        replaced = {(row.metric, row.target) for row in rows}
        kept = [row for row in table.comparisons if (row.metric, row.target) not in replaced]
        kept += [verdicts.row(journal, contrast) for contrast in self._unsure]
        self._case.record(Compared(table.phase, (*rows, *kept), rows, table.requests))
        self._case.record(verdicts.searched(journal, "search", self._blames))

    def _work(self) -> str:
        workload, start = self._journal.workload(self._head), self._journal.start
        scripts = self._case.lab.supply.obtain(self._journal.targets[self._head]).inputs
        launch = start.spec.launch
        settings = launch.command, launch.server_args, launch.env, start.environment
        bodies = [(request.path, request.body, request.repeat) for request in workload.requests]
        return key_of(
            bodies, workload.model, workload.configuration, scripts, settings, start.fingerprints
        )

    def _failure(self) -> str:
        name = self._journal.targets[self._head].name
        reasons = [one.reason for one in setups.untestable(self._journal) if one.target == name]
        return (reasons[0] if reasons else "it gave no value, or zero")[:500]


def _described(revision: Revision) -> TargetInfo:
    return TargetInfo(
        revision.label, revision.commit, revision.subject, revision.date, revision.url
    )


def _watch(case: Case, trial: Trial) -> Watched:
    return Watched("night", _Night(case, trial).run())


WATCH = Phase("watch", _watch, SEARCHING, lambda case: bool(case.journal.plan.groups))
