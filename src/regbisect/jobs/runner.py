"""Carries a job on from whatever the journal in its results folder holds."""

import math
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from regbisect.artifacts import sources
from regbisect.artifacts.sources.git.recipes import TOOLCHAIN
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.records import End, Extended
from regbisect.domain.target import Artifact
from regbisect.domain.text import count, duration
from regbisect.domain.workload import Workload
from regbisect.errors import Changed, InputError, Untestable
from regbisect.jobs import kinds
from regbisect.jobs.cluster import variables
from regbisect.jobs.cluster.remote import Remote, RemoteSupply
from regbisect.jobs.cluster.tasks import Brief
from regbisect.jobs.cluster.workers import Workers
from regbisect.jobs.job import Job
from regbisect.jobs.kit import Kit
from regbisect.jobs.lab.bench import LocalBench
from regbisect.jobs.lab.journalled import JournalledLab
from regbisect.jobs.lab.supply import Supply
from regbisect.jobs.lab.turns import Turns
from regbisect.jobs.planning import workloads
from regbisect.jobs.storage.journals import OpenJournal, locked


@dataclass(frozen=True)
class Runner:
    kit: Kit
    folder: Path
    extension: Extended | None = None

    def work(
        self,
        bench: type[LocalBench] = LocalBench,
        time_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        kit, tell = self.kit, self.kit.teller.tell
        kit.check_room()
        room, workers = kit.room or nullcontext(), kit.workers or nullcontext()
        with locked(self.folder), room, kit.launcher, workers:
            journal = OpenJournal(self.folder)
            kit.teller.keep_in(journal)
            supply = Supply(journal, kit.context, Turns(tell), {})
            if not any(draft.configuration.names_its_program for draft in kit.drafts):
                supply.opened[kit.source.name, None] = kit.source
            if kit.spec.kind == "investigate" and not kit.workers:
                supply.fetch_ahead(journal.planned)
            log = self.folder / "logs/model.log"
            equipped = [
                kit.launcher.equip(draft, partial(self._helper, supply, draft), log)
                for draft in kit.drafts
            ]
            workloads.record(journal, equipped)
            supply.wait_for_downloads()
            if self.extension:  # The extension comes only now, as it takes back conclusions.
                journal.append(self.extension)
            if kit.workers:
                lab = self._remote_lab(kit.workers, supply)
            else:
                lab = self._local_lab(bench, supply)
            kinds.BY_NAME[kit.spec.kind](Job(lab, kit.profile, tell, time_left))
            journal.append_once(End())

    def _local_lab(self, kind: type[LocalBench], supply: Supply) -> JournalledLab:
        kit, tell = self.kit, self.kit.teller.tell
        bench = kind(kit.launcher, supply.artifact, self.folder, supply.turns, tell)
        if kit.drafts and kit.drafts[0].scenario:
            bench.look_for_other_load(kit.drafts[0])
        lab = JournalledLab(supply.journal, supply, bench, tell)
        if kit.room:
            lab.make_room = kit.room.make
        return lab

    def _remote_lab(self, workers: Workers, local: Supply) -> JournalledLab:
        kit, tell = self.kit, self.kit.teller.tell
        brief = Brief(
            uuid.uuid4().hex, kit.spec, kit.profile, kit.context.gpu, kit.context.features
        )
        if kit.spec.launch.command:
            start, worker = local.journal.start, workers.measurers(kit.machine)[0]
            passed = [*start.environment, *start.spec.launch.env]
            if names := variables.differing(worker.about.variables, passed):
                tell(Message("worker_variables", names))
        supply = RemoteSupply(local.journal, local.context, local.turns, local.opened)
        supply.remote = Remote(workers, brief, local, kit.launcher)
        return JournalledLab(local.journal, supply, supply.remote, tell)

    def _helper(self, supply: Supply, draft: Workload) -> Artifact:
        """The newest version fetches the model, since registries turn old clients away."""
        for target in reversed(supply.journal.planned):
            if target.configuration.server != draft.configuration.server:
                continue
            if self.kit.workers:  # The journal records only what the workers obtain.
                log = self.folder / "logs/helper.log"
                return self.kit.source.obtain(target.revision, None, log).artifact
            if not supply.obtain(target).failure:
                return supply.artifact(target)
        raise Untestable("No version could be obtained to fetch the model with.", "See the logs.")


def resume(kit: Kit, folder: Path, journal: Journal, extension: Extended | None = None) -> Runner:
    """Raises if anything that the launches so far depend on has changed."""
    if extension:
        _require_more(journal, extension)
    start = journal.start
    if kit.workers:
        kit.workers.toolchain = start.fingerprints.get(TOOLCHAIN)
    kit.take_workers(start.machine)
    for name, before in vars(start.machine).items():
        if before != (after := getattr(kit.machine, name)):
            raise Changed(f"The machine ({name} was {before}, and is {after})")
    if start.checks_scenario and not start.inherited:
        for recorded in journal.variants.values():
            workloads.require_same_scenario(kit.spec, recorded)
    planned = {target.variant: target.configuration for target in journal.planned}
    kit.draft(list(planned.values()), [*start.inherited, *journal.variants.values()])
    kit.source = sources.named(start.source)(kit.context)
    for what, fingerprint in kit.fingerprints().items():
        if start.fingerprints.get(what, fingerprint) != fingerprint:
            raise Changed(f"The {what}")
    return Runner(kit, folder, extension)


def _require_more(journal: Journal, extension: Extended) -> None:
    """Limits count what has been measured already, so a lower one would lose findings."""
    if extension == Extended(*journal.limits):
        return
    rounds, seconds = journal.longest_comparison
    if rounds > (extension.max_rounds or rounds) or seconds > (extension.max_time or seconds):
        cause = f"A comparison has had {count(rounds, 'round')} in {duration(seconds)} already."
        raise InputError(cause, "Name a limit beyond that: it counts the launches so far.")
