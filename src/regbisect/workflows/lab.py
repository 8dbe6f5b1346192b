"""Gives the statistics their launches: from the journal if it has them, or else real ones.

The statistics are seeded, so a resumed job asks for the same launches in the same order. All that
they can learn here therefore depends only on what has been handed to them so far.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from statistics import median

from regbisect.domain.launch import Arm, Launch
from regbisect.domain.records import Dropped, Note, Obtained
from regbisect.domain.target import Artifact, Target, short
from regbisect.domain.text import duration
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.files import logs
from regbisect.journal import OpenJournal
from regbisect.sources import Source
from regbisect.workflows.equipment import Equipment
from regbisect.workflows.exclusive import machine_to_ourselves
from regbisect.workflows.launcher import Launcher

_STRIKES = 3  # failures in a row; twice that for an arm that has worked
_CHEAPEST_BUILD = 10  # in launches: a build also costs disk, and the next may not be cached


class JournalledLab:
    def __init__(
        self, equipment: Equipment, source: Source, launcher: Launcher, journal: OpenJournal
    ) -> None:
        self.describe: Callable[[str], Target] = lambda name: Target(name, short(name))
        self._settings = equipment.settings
        self._progress = equipment.progress
        self._source = source
        self._launcher = launcher
        self.journal = journal
        self._targets = {each.name: each for each in journal.of(Target)}
        self._obtained = {each.target: each for each in journal.of(Obtained)}
        self._recorded = {(each.arm, each.stage, each.round): each for each in journal.of(Launch)}
        self._artifacts: dict[str, Artifact] = {}
        self._prepared: dict[str, Obtained] = {}
        self._handed: dict[tuple[Arm, str, int], float] = {}
        self._strikes: Counter[Arm] = Counter()
        self._worked: set[Arm] = set()
        self._dropped: set[Arm] = set()
        (journal.folder / "logs").mkdir(exist_ok=True)

    def introduce(self, target: Target) -> Target:
        if target.name not in self._targets:
            self.journal.append(target)
        return self._targets.setdefault(target.name, target)

    def target(self, name: str) -> Target:
        return self._targets.get(name) or self.introduce(self.describe(name))

    def commit(self, arm: Arm) -> str:
        return str(self.target(arm.target).commit)

    def label(self, name: str) -> str:
        return self._targets[name].label if name in self._targets else short(name)

    def note(self, code: str, message: str) -> None:
        if self.journal.state(Note(code, message)):
            self._progress.warn(message)

    def prepare(self, arms: Sequence[Arm]) -> None:
        for name in (arm.target for arm in arms):
            if name not in self._obtained:
                self._obtained[name] = self._obtain(self.target(name))
                self.journal.append(self._obtained[name])
            self._prepared[name] = self._obtained[name]

    def testable(self, arm: Arm) -> bool:
        obtained = self._prepared.get(arm.target)
        return arm not in self._dropped and not (obtained and obtained.failure)

    def launch(self, arm: Arm, stage: str, round: int) -> Launch:
        key = (arm, stage, round)
        if key not in self._recorded:
            self._recorded[key] = self._launch(arm, stage, round)
            self.journal.append(self._recorded[key])
        if key not in self._handed:
            self._handed[key] = self._recorded[key].seconds
            self._keep_score(self._recorded[key])
        return self._recorded[key]

    def build_cost(self) -> float:
        obtained = self._prepared.values()
        costs = [each.seconds for each in obtained if each.built] or [0]
        return max(_CHEAPEST_BUILD, median(costs) / median(self._handed.values() or [1]))

    def artifact(self, name: str) -> Artifact:
        """After a resume it comes from the cache, and must be what it was."""
        if name not in self._artifacts:
            before = self._obtained[name].digest
            log = self.journal.folder / self._log_name("build", name)
            with self._exclusive():
                delivery = self._source.obtain(self.target(name), before, log)
            if delivery.digest != before:
                cause = f"{self.label(name)} has changed since this job began."
                raise InputError(cause, "Start a new job.")
            self._artifacts[name] = delivery.artifact
        return self._artifacts[name]

    def _obtain(self, target: Target) -> Obtained:
        name = self._log_name("build", target.name)
        log = self.journal.folder / name
        with self._exclusive():
            started = time.perf_counter()
            try:
                delivery = self._source.obtain(target, None, log)
            except Untestable as error:
                self._tell_untestable(target.label, error.cause)
                tried = log.exists()
                return Obtained(
                    target.name,
                    time.perf_counter() - started,
                    tried,
                    None,
                    error.cause,
                    name if tried else None,
                )
        seconds = time.perf_counter() - started
        self._artifacts[target.name] = delivery.artifact
        if delivery.built:
            self._progress.note(f"Built {target.label} in {duration(seconds)}.")
        return Obtained(target.name, seconds, delivery.built, delivery.digest)

    def _launch(self, arm: Arm, stage: str, round: int) -> Launch:
        artifact = self.artifact(arm.target)
        name = self._log_name(f"{len(self._recorded) + 1:04}", arm.target)
        with self._exclusive():
            self._progress.activity(f"Launching {self.label(arm.target)} {arm.variant or ''}")
            started, clock = time.time(), time.perf_counter()
            outcome = self._launcher.launch(artifact, arm.variant, self.journal.folder / name)
            seconds = time.perf_counter() - clock
        if logs.shows_full_disk(outcome.failure or ""):
            raise MachineError("The disk filled up during a launch.", "Free some, then resume.")
        return Launch(arm, stage, round, outcome, seconds, started, name)

    def _keep_score(self, launch: Launch) -> None:
        arm, outcome = launch.arm, launch.outcome
        primary = self._launcher.workloads[arm.variant].primary
        # A timeout is evidence of slowness only beside something that finishes.
        telling = self._settings.counts(outcome.timed_out, primary)
        if not outcome.failure:
            self._worked.add(arm)
        if not outcome.failure or (telling and self._worked):
            self._strikes[arm] = 0
            return
        self._strikes[arm] += 1
        if outcome.untestable or self._strikes[arm] >= _STRIKES * (1 + (arm in self._worked)):
            self._dropped.add(arm)
            if self.journal.state(Dropped(arm, outcome.failure)):
                self._tell_untestable(self.label(arm.target), outcome.failure)

    def _tell_untestable(self, label: str, reason: str) -> None:
        self._progress.warn(f"{label} is untestable: {reason.splitlines()[0]}")

    def _log_name(self, prefix: str, target: str) -> str:
        return f"logs/{prefix}-{re.sub(r'[^A-Za-z0-9.+-]+', '_', self.label(target))[-60:]}.log"

    def _exclusive(self) -> AbstractContextManager[None]:
        def waiting() -> None:
            self._progress.activity("Waiting for another regbisect job")
            self.note("other_job", "Another regbisect job ran on this machine; the two took turns.")

        return machine_to_ourselves(waiting)
