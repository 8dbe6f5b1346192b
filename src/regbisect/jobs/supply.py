"""Obtains what targets launch: once for each revision, and the same again after a resume."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from regbisect.artifacts import sources
from regbisect.artifacts.sources.source import Context, Source
from regbisect.domain.events import Built, Notice
from regbisect.domain.journal import Obtained
from regbisect.domain.secrets import mask_words
from regbisect.domain.target import Artifact, Delivery, Target
from regbisect.errors import Changed, Untestable
from regbisect.jobs.storage import OpenJournal
from regbisect.jobs.turns import Turns


@dataclass
class Supply:
    journal: OpenJournal
    context: Context
    turns: Turns
    opened: dict[str, Source]
    asked: dict[object, Obtained] = field(default_factory=dict)  # so far, in this pass of the job
    _artifacts: dict[object, Artifact] = field(default_factory=dict)

    def source(self, name: str) -> Source:
        if name not in self.opened:
            self.opened[name] = sources.named(name)(self.context)
        return self.opened[name]

    def expect(self, targets: Sequence[Target]) -> None:
        """These may be wanted. One machine builds nothing ahead: it would disturb a round."""

    def obtain(self, target: Target) -> Obtained:
        if (key := target.artifact_key) not in self.asked:
            self.asked[key] = self.recorded(target) or self._first_time(target)
        return self.asked[key]

    def recorded(self, target: Target) -> Obtained | None:
        targets, key = self.journal.targets, target.artifact_key
        own = (one for one in self.journal.of(Obtained) if targets[one.target].artifact_key == key)
        return next(own, None)

    def artifact(self, target: Target) -> Artifact:
        before = self.obtain(target).digest
        if target.artifact_key not in self._artifacts:
            with self.turns.take():
                if self._deliver(target, before).digest != before:
                    raise Changed(target.revision.label)
        return self._artifacts[target.artifact_key]

    def _first_time(self, target: Target) -> Obtained:
        obtained, label = self.fetch(target), target.revision.label
        if obtained.failure or obtained.built:
            told = (
                Notice("untestable", label, obtained.failure)
                if obtained.failure
                else Built(label, obtained.seconds)
            )
            self.context.progress.tell(told)
        self.journal.append(obtained)
        return obtained

    def fetch(self, target: Target) -> Obtained:
        with self.turns.take():
            return timed(
                target,
                self.journal.folder,
                self.journal.log_name("build", target),
                lambda: self._deliver(target, None),
            )

    def _deliver(self, target: Target, pinned: str | None) -> Delivery:
        log = self.journal.folder / self.journal.log_name("build", target)
        delivery = deliver(self.source(target.revision.source), target, pinned, log)
        self._artifacts[target.artifact_key] = delivery.artifact
        return delivery


def deliver(source: Source, target: Target, pinned: str | None, log: Path) -> Delivery:
    if target.pins:
        return source.obtain_with(target.revision, target.pins, log)
    return source.obtain(target.revision, pinned, log)


def timed(target: Target, folder: Path, log: str, fetch: Callable[[], Delivery]) -> Obtained:
    started = time.perf_counter()
    try:
        delivery = fetch()
    except Untestable as error:
        tried = (folder / log).exists()
        return Obtained(
            target.id, time.perf_counter() - started, tried, None, error.cause, log * tried or None
        )
    return Obtained(
        target.id,
        time.perf_counter() - started,
        delivery.built,
        delivery.digest,
        packages=delivery.packages,
        options=mask_words(delivery.options),
    )
