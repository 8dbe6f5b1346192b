"""The append-only record of a job, from which everything else is derived."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from regbisect.domain.launch import Launch, Outcome, Stage, completed
from regbisect.domain.messages import OPEN_ENDS, Code, Message
from regbisect.domain.records import (
    Blame,
    End,
    Extended,
    Line,
    Note,
    PhaseResult,
    Plan,
    Record,
    RevertTrial,
    Start,
)
from regbisect.domain.settings import Change, applied
from regbisect.domain.target import Derivation, Revision, Target, TargetId
from regbisect.domain.workload import Workload

FORMAT = 4
FILE_NAME = "journal.jsonl"
R = TypeVar("R", bound=Record)


class Journal:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: list[Record] = []
        self.targets: dict[TargetId, Target] = {}
        self.workloads: dict[int, Workload] = {}
        self.plans: dict[str, Plan] = {}  # Plans, lines and results all go by phase.
        self.lines: dict[str, Line] = {}
        self.results: dict[str, PhaseResult] = {}  # A phase loses its own when it launches again.
        self._by_name: dict[tuple[str, str | None], list[Target]] = defaultdict(list)
        self._configured: dict[TargetId, Workload] = {}
        self._rounds: dict[tuple[Stage, TargetId], dict[int, Launch]] = defaultdict(dict)
        self._by_type: dict[type, list[Any]] = defaultdict(list)
        for record in records:
            Journal.append(self, record)

    @property
    def start(self) -> Start:
        (start,) = self.of(Start)
        return start

    @property
    def plan(self) -> Plan:
        """What the job set out to compare."""
        return self.plans.get("versions") or self.plans["ends"]

    @property
    def finest_plan(self) -> Plan:
        """An investigation goes on from releases to published binaries, and to builds."""
        return self.plans.get("builds") or self.plans.get("binaries") or self.plan

    @property
    def releases(self) -> tuple[str, ...]:
        """The line of the job's search. An investigation may have looked further back since."""
        return (self.lines.get("wider") or self.lines["search"]).revisions

    @property
    def planned(self) -> list[Target]:
        return [self.targets[target] for group in self.plan.groups for target in group]

    @property
    def planned_launches(self) -> list[Launch]:
        return self.launches_in(self.plan.stage)

    def launches_in(self, stage: Stage) -> list[Launch]:
        return [launch for launch in self.of(Launch) if launch.stage == stage]

    def launches_of(self, target: TargetId) -> list[Launch]:
        return [launch for launch in self.of(Launch) if launch.target == target]

    def outcomes(self, stage: Stage, target: TargetId) -> list[Outcome]:
        """Leaves out the launches that failed."""
        return completed(self.rounds(stage, target).values())

    def first_outcome(self, target: TargetId) -> Outcome | None:
        """The outcome of the first planned launch that did not fail."""
        return next(iter(self.outcomes(self.plan.stage, target)), None)

    @property
    def variants(self) -> dict[str | None, Workload]:
        """The workload of each of the user's configurations, once it is known."""
        known = [target for target in self.planned if target.workload in self.workloads]
        return {target.variant: self.workload(target.id) for target in known}

    def kind_of_work(self, target: TargetId) -> str:
        """The scenario's name, unless the user's own variants tell the kinds apart."""
        configuration = self.targets[target].configuration
        if configuration.name and configuration.name != f"scenario={configuration.scenario}":
            return configuration.name
        scenario = self.workload(target).scenario
        return scenario.name if scenario else "command"

    @property
    def limits(self) -> tuple[int | None, float | None]:
        """The rounds and the seconds that the user allowed one comparison."""
        latest = self.of(Extended)[-1] if self.of(Extended) else self.start.spec.verdicts
        return latest.max_rounds, latest.max_time

    @property
    def is_frugal(self) -> bool:
        """Whether the job found its launches dear. One that is extended forgets that."""
        return bool(self.messages("frugal"))

    @property
    def longest_comparison(self) -> tuple[int, float]:
        """The most rounds, and the most seconds, that any one comparison has had."""
        rounds = 0
        seconds: dict[Stage, float] = defaultdict(float)
        for launch in self.of(Launch):
            if launch.stage.kind != "search":
                rounds = max(rounds, launch.round + 1)
                seconds[launch.stage] += launch.seconds
        return rounds, max(seconds.values(), default=0)

    def of(self, kind: type[R]) -> list[R]:
        return self._by_type[kind]

    def messages(self, code: Code) -> list[Message]:
        return [note.message for note in self.of(Note) if note.message.code == code]

    def result(self, kind: type[R], phase: str | None = None) -> R | None:
        for name, result in self.results.items():
            if phase in (None, name) and isinstance(result, kind):
                return result
        return None

    def results_of(self, kind: type[R]) -> list[R]:
        return [result for result in self.results.values() if isinstance(result, kind)]

    def rounds(self, stage: Stage, target: TargetId) -> dict[int, Launch]:
        return self._rounds[stage, target]

    def workload(self, target: TargetId) -> Workload:
        """The stored workload, with the target's configuration filled in."""
        if target not in self._configured:
            own = self.targets[target]
            stored = self.workloads[own.workload]
            self._configured[target] = replace(stored, configuration=own.configuration)
        return self._configured[target]

    def append(self, record: Record) -> None:
        self.records.append(record)
        self._by_type[type(record)].append(record)
        match record:
            case Target():
                self.targets[record.id] = record
                self._by_name[record.name, record.configuration.name].append(record)
            case Workload():
                self.workloads[record.id] = record
                self._configured.clear()
            case Plan():
                self.plans[record.stage.phase] = record
            case Line():
                self.lines.setdefault(record.phase, record)
            case Launch():
                self._rounds[record.stage, record.target][record.round] = record
                self.results.pop(record.stage.phase, None)
            case Extended():
                self._reopen()
            case _ if isinstance(record, PhaseResult):
                self.results[record.phase] = record

    def append_once(self, record: Record) -> bool:
        """Returns whether the record was new. A resumed job meets its own records again."""
        is_new = record not in self.of(type(record))
        if is_new:
            self.append(record)
        return is_new

    def identify(self, target: Target) -> TargetId:
        """The id of the target that has this content, which is recorded if it is new."""
        for known in self._by_name[target.name, target.configuration.name]:
            if known.is_same(target):
                return known.id
        new = replace(target, id=TargetId(len(self.targets) + 1))
        self.append(new)
        return new.id

    def identify_workload(self, workload: Workload) -> int:
        """The id of the workload that a step made with this content. A new one is recorded."""
        planned = {target.workload for target in self.planned}
        for known in self.workloads.values():
            if known.id not in planned and known == replace(workload, id=known.id):
                return known.id
        new = replace(workload, id=max(self.workloads) + 1)
        self.append(new)
        return new.id

    def at(self, revision: Revision, like: TargetId) -> TargetId:
        """The target that differs from this one in its revision alone."""
        return self.identify(replace(self.targets[like], revision=revision, copy=0))

    def derive(self, base: TargetId, how: Derivation, **changes: Any) -> TargetId:
        return self.identify(replace(self.targets[base], copy=0, derived=how, **changes))

    def varied(self, base: TargetId, changes: Sequence[Change]) -> TargetId:
        """The same target, with these changes to its configuration."""
        if not changes:
            return base
        configuration = applied(self.targets[base].configuration, changes)
        # Results go by names, and the user may have given this one to other settings.
        others = [target.configuration for target in self.planned]
        if any(other.name == configuration.name and other != configuration for other in others):
            configuration = replace(configuration, name=f"{configuration.name} (derived)")
        return self.derive(base, "settings", configuration=configuration)

    def _reopen(self) -> None:
        self.results.clear()
        for concluded in (Blame, RevertTrial, End):
            self.of(concluded).clear()
        self._by_type[Note] = [note for note in self.of(Note) if note.message.code not in OPEN_ENDS]
