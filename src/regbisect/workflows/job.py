"""Begins a job in a results folder, and carries it on from whatever its journal holds."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from regbisect import __version__
from regbisect.domain.progress import Progress
from regbisect.domain.records import FORMAT, End, Note, Plan, Record, Start
from regbisect.domain.result import Machine
from regbisect.domain.settings import Settings
from regbisect.domain.target import Artifact
from regbisect.domain.text import code
from regbisect.domain.workload import Workload
from regbisect.errors import InputError, Untestable
from regbisect.files import write_atomically
from regbisect.journal import FILE_NAME, Journal, OpenJournal, encode, writing
from regbisect.probes import machine
from regbisect.sources import Source
from regbisect.sources.git.builds import Builds
from regbisect.stats.rounds import Referee
from regbisect.workflows import bisect_plan, compare, folders, status, workloads
from regbisect.workflows.bisection import Bisection
from regbisect.workflows.equipment import Equipment
from regbisect.workflows.exclusive import machine_to_ourselves, other_server
from regbisect.workflows.lab import JournalledLab
from regbisect.workflows.launcher import Launcher
from regbisect.workflows.workloads import Draft


@dataclass(frozen=True)
class Job:
    folder: Path
    equipment: Equipment
    source: Source
    drafts: list[Draft]

    @classmethod
    def begin(
        cls, settings: Settings, out: Path | None, progress: Progress, after: Start | None = None
    ) -> "Job":
        """Checks all that it can before it makes a folder. `after` is the run that this follows."""
        if out:
            folders.check_vacant(out)
        equipment = Equipment.gather(settings, progress)
        wanted, profile = equipment.wanted, equipment.profile
        drafts = _drafts(equipment, {})
        source = equipment.source(settings.source)
        targets, variants = source.resolve(wanted), [each.workload.variant for each in drafts]
        records: list[Record] = []
        if settings.kind == "bisect":
            history = source.history if isinstance(source, Builds) else None
            records += bisect_plan.plan(targets, variants, history, settings)
            source.check([targets[0], targets[-1]])
        else:
            records += [*dict.fromkeys(targets), compare.plan(targets, variants)]
            source.check(targets)
        start = Start(
            format=FORMAT,
            version=__version__,
            started=datetime.now(UTC).isoformat(),
            directory=str(Path.cwd()),
            settings=settings,
            machine=machine.describe(equipment.probes),
            server=profile.name,
            protocol=profile.protocol,
            source=source.name,
            environment=(after.environment if after else {}) | profile.tuning(),
            pins={name: fact.pin for name, fact in profile.facts.items() if fact.pin},
            earlier=after.earlier if after else None,
        )
        folder = folders.create(out, settings.kind)
        with writing(folder):
            folders.check_vacant(folder)
            write_atomically(folder / FILE_NAME, b"".join(map(encode, [start, *records])))
        for note in records:
            if isinstance(note, Note):
                progress.warn(note.message)
        return cls(folder, equipment, source, drafts)

    @classmethod
    def resume(cls, folder: Path, journal: Journal, progress: Progress) -> "Job":
        start = journal.start
        equipment = Equipment.gather(start.settings, progress)
        _require_same(start.machine, machine.describe(equipment.probes))
        before = {each.variant.name: each for each in reversed(journal.of(Workload))}
        return cls(folder, equipment, equipment.source(start.source), _drafts(equipment, before))

    def work(self) -> None:
        settings, progress = self.equipment.settings, self.equipment.progress
        with writing(self.folder) as journal, ExitStack() as cleanup:
            plan = journal.plan
            launcher = Launcher(self.equipment, journal.start.environment, cleanup)
            lab = JournalledLab(self.equipment, self.source, launcher, journal)
            builds = self.source if isinstance(self.source, Builds) else None
            if builds:
                lab.describe = builds.history.describe
            for draft in self.drafts:
                log = self.folder / "logs/model.log"
                _record(journal, launcher.equip(draft, lambda: _helper(lab, plan), log))
            self._warn_of_other_server(lab)
            referee = Referee(
                lab,
                settings.budget,
                settings.seed,
                lambda standing: progress.status(status.of_rounds(standing, lab.label)),
            )
            if settings.kind == "bisect":
                (workload,) = launcher.workloads.values()
                Bisection(settings, journal, lab, referee, workload, builds, progress).run(plan)
            else:
                compare.compare(referee, plan, settings, launcher.workloads)
            journal.state(End())

    def _warn_of_other_server(self, lab: JournalledLab) -> None:
        if not self.equipment.probes:
            return
        with machine_to_ourselves(lambda: None):
            server = other_server()
        if server:
            lab.note(
                "other_server",
                f"{code(server)} has a model loaded, and may hold the GPU. Stop it first.",
            )


def _drafts(equipment: Equipment, before: dict[str | None, Workload]) -> list[Draft]:
    return workloads.draft(
        equipment.settings, equipment.library, before, has_gpu=bool(equipment.probes)
    )


def _helper(lab: JournalledLab, plan: Plan) -> Artifact:
    """The newest version that there is: registries turn old clients away."""
    for arm in reversed(plan.groups[0]):
        lab.prepare([arm])
        if lab.testable(arm):
            return lab.artifact(arm.target)
    raise Untestable("No version could be obtained to fetch the model with.", "See the logs.")


def _record(journal: OpenJournal, workload: Workload) -> None:
    before = [each for each in journal.of(Workload) if each.variant == workload.variant]
    if not before:
        journal.append(workload)
    elif workload.model and before[0].model != workload.model:
        raise InputError(
            f"The model {workload.model.name} has changed since this job began.",
            "Restore it, or start a new job: old and new launches would not be comparable.",
        )


def _require_same(then: Machine, now: Machine) -> None:
    for name, before in vars(then).items():
        if before != getattr(now, name):
            raise InputError(
                f"The machine has changed since this job began: {name} was {before},"
                f" and is {getattr(now, name)}.",
                "Start a new job. `regbisect report` still opens this one.",
            )
