"""Turns one night's measurements into its record, with the alerts that are new."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from regbisect.artifacts.cache import key_of
from regbisect.domain.history import HISTORY_FORMAT, Night, Reading
from regbisect.domain.launch import Launch, completed, processes
from regbisect.domain.records import Compared, Watching
from regbisect.domain.target import TargetId
from regbisect.findings import setups, verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.steps import answers
from regbisect.jobs.steps.alerts import Alerts
from regbisect.search.budget import SEARCHING
from regbisect.search.night import Slowdown, Watch
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale


class Tonight:
    def __init__(self, job: Job) -> None:
        journal, trial = job.journal, job.trial("watch", SEARCHING)
        self._job, self._trial, self._journal = job, trial, journal
        (self._past,) = journal.of(Watching)
        self._alerts = Alerts(job, trial, self._past)
        (group,) = journal.plan.groups
        ids = {journal.targets[target].name: target for target in group}
        self._head = group[-1]
        job.lab.prepare(group)
        usable = [ids[name] for name in (self._past.base, self._past.last) if name in ids]
        usable = [target for target in usable if job.lab.testable(target)] or [self._head]
        self._watch = Watch(
            trial,
            journal.plan.stage,
            job.rules(self._head),
            usable[0],
            usable[-1],
            self._head,
            {target: name for name, target in ids.items()},
            self._alerts.locate,
        )
        self._notes = list(self._past.notes)
        self._readings: dict[str, Reading] = {}
        self._moves: dict[str, float] = {}  # The anchor moves by this much in each metric.
        self._confirmed: list[Contrast] = []
        self._unsure: list[Contrast] = []  # These comparisons of the answers stayed undecided.
        self._fixed: list[int] = []

    def head_works(self) -> bool:
        if self._job.lab.testable(self._head):
            self._replace_a_broken_base()
        if not (self._job.lab.testable(self._head) and self._head in self._watch.table.targets):
            return False
        return not self._has_lost_a_key or bool(self._printed(self._head))

    def failed(self) -> Night:
        name = self._journal.targets[self._head].name
        reasons = [one.reason for one in setups.untestable(self._journal) if one.target == name]
        failure = reasons[0] if reasons else "it gave no value, or zero"
        return replace(self._night(), failure=failure[:500])

    @property
    def deciding(self) -> Sequence[Scale]:
        return self._watch.table.primary

    def follow(self, scale: Scale) -> None:
        watch, name = self._watch, scale.metric.name
        alike, same_base = self._alike(name), self._with_same_base(name)
        self._readings[name] = reading = watch.reading(scale, alike)
        self._alerts.check_machine(scale, reading, alike)
        slowdowns = list(watch.slowdowns(scale, reading, same_base))
        for slowdown in slowdowns:
            self._tell(slowdown)
        if slowdowns:
            self._moves[name] = sum(slowdown.ends.estimate for slowdown in slowdowns)
            if all(slowdown.ends.old != watch.base for slowdown in slowdowns):
                self._moves[name] += reading.last or 0
        elif not self._is_doubtful and (gain := watch.gain(scale, reading, same_base)):
            self._moves[name] = -gain.estimate
            self._fixed += self._alerts.fixed(scale, self._head)

    def follow_answers(self) -> None:
        """Tells of changed answers. A return to those from before an alert closes that alert."""
        base, head, journal = self._watch.base, self._head, self._journal
        look_different = answers.plainly_differing(journal, journal.plan, base, head)
        if not (self._job.spec.adds_answers or look_different) or base == head:
            return
        table = answers.between(self._job, self._trial, "changed answers", base, head)
        change = table.lead("worse")
        if not change:
            self._unsure = [row for row in table.overall if row.verdict == "inconclusive"]
        elif fixed := self._alerts.fixed(change.scale, change.new):
            self._fixed += fixed
        else:
            self._tell(Slowdown(change, self._alerts.locate(change)))

    def concluded(self) -> Night:
        watch, readings = self._watch, {}
        self._record()
        notes = [*self._notes, *self._alerts.notes]
        does_other_work = any(contrast.other_work for contrast in watch.table.overall)
        if does_other_work:
            notes.append("other_work")
        has_moved = bool(self._moves or self._confirmed or self._fixed or does_other_work)
        if self._is_doubtful:
            notes.append("lost_key")
        elif self._has_lost_a_key:
            has_moved = True
        for name, reading in self._readings.items():
            start = self._trend(name)
            head = self._moves.get(name, reading.head)
            trend = start + head if has_moved else start
            readings[name] = replace(reading, head=head, base_trend=start, next_trend=trend)
        return replace(
            self._night(),
            held_against=watch.names[watch.base],
            work=self._work,
            base=watch.names[watch.head if has_moved else watch.base],
            readings=readings,
            alerts=tuple(self._alerts.new),
            grown=tuple(self._alerts.grown),
            fixed=tuple(self._fixed),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _night(self) -> Night:
        return Night(
            HISTORY_FORMAT,
            number=self._past.recent[-1].number + 1 if self._past.recent else 1,
            started=self._journal.start.started,
            head=replace(self._journal.targets[self._head].revision, files=()),
            base=self._past.base,
            machine=self._past.machine,
            launches=processes(self._journal.of(Launch)),
        )

    def _tell(self, slowdown: Slowdown) -> None:
        is_sudden = (slowdown.ends.old, slowdown.ends.new) == (self._watch.last, self._head)
        self._alerts.tell(slowdown, is_sudden=is_sudden)
        self._confirmed.append(slowdown.ends)

    def _replace_a_broken_base(self) -> None:
        """Where no build to compare with runs any more, the history goes on from the head."""
        watch = self._watch
        working = [one for one in (watch.base, watch.last) if one in watch.table.targets]
        first = working[0] if working else watch.head
        if watch.table.targets and watch.names[first] != self._past.base:
            self._notes.append("base_lost")
        if self._job.lab.testable(self._head) and watch.base not in working:
            self._watch = replace(watch, base=first, last=first)

    def _printed(self, target: TargetId) -> set[str]:
        """Returns the deciding keys for which a command gave more than zero."""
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
        """One head that loses a key may be broken. If two in a row do, the key is gone for good."""
        name = self._watch.names[self._head]
        earlier = [night for night in self._past.recent if night.head.name != name]
        return self._has_lost_a_key and not (earlier and "lost_key" in earlier[-1].notes)

    def _alike(self, metric: str) -> list[Reading]:
        """Returns the readings since the machine or the benchmark last changed."""
        readings: list[Reading] = []
        measured = [earlier for earlier in self._past.recent if earlier.readings]
        for earlier in measured:
            has_new_machine = any(alert.kind == "machine" for alert in earlier.alerts)
            if earlier.work != self._work or has_new_machine:
                readings.clear()
            if earlier.work == self._work and metric in earlier.readings:
                reading = earlier.readings[metric]
                readings.append(replace(reading, shift=None) if has_new_machine else reading)
        if measured and measured[-1].work != self._work:
            self._notes.append("new_benchmark")
        return readings

    def _with_same_base(self, metric: str) -> list[Reading]:
        base = self._watch.names[self._watch.base]
        return [
            earlier.readings[metric]
            for earlier in self._past.recent
            if (earlier.held_against, earlier.work) == (base, self._work)
            if earlier.head.name != base and metric in earlier.readings
        ]

    def _trend(self, metric: str) -> float:
        readings = (night.readings.get(metric) for night in reversed(self._past.recent))
        latest = next(filter(None, readings), None)
        return latest.next_trend if latest else 0

    def _record(self) -> None:
        """The report shows what was confirmed in place of the short table's rows."""
        journal = self._journal
        table = verdicts.compared(journal, journal.plan)
        rows = tuple(verdicts.row(journal, contrast) for contrast in self._confirmed)
        replaced = {(row.metric, row.target) for row in rows}
        kept = [row for row in table.comparisons if (row.metric, row.target) not in replaced]
        kept += [verdicts.row(journal, contrast) for contrast in self._unsure]
        self._job.record(Compared(table.phase, (*rows, *kept), rows, table.requests))
        self._job.record(verdicts.searched(journal, "search", self._alerts.blames))

    @cached_property
    def _work(self) -> str:
        workload, start = self._journal.workload(self._head), self._journal.start
        scripts = self._job.lab.supply.obtain(self._journal.targets[self._head]).inputs
        launch = start.spec.launch
        settings = launch.command, launch.server_args, launch.env, start.environment
        bodies = [(request.path, request.body, request.repeat) for request in workload.requests]
        return key_of(
            bodies, workload.model, workload.configuration, scripts, settings, start.fingerprints
        )
