"""Obtains what targets launch: once for each revision, and the same again after a resume."""

import time
from dataclasses import dataclass, field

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

    def obtain(self, target: Target) -> Obtained:
        if (key := target.artifact_key) not in self.asked:
            targets, recorded = self.journal.targets, self.journal.of(Obtained)
            earlier = (record for record in recorded if targets[record.target].artifact_key == key)
            self.asked[key] = next(earlier, None) or self._first_time(target)
        return self.asked[key]

    def artifact(self, target: Target) -> Artifact:
        before = self.obtain(target).digest
        if target.artifact_key not in self._artifacts:
            with self.turns.take():
                if self._deliver(target, before).digest != before:
                    raise Changed(target.revision.label)
        return self._artifacts[target.artifact_key]

    def _first_time(self, target: Target) -> Obtained:
        label, tell = target.revision.label, self.context.progress.tell
        with self.turns.take():
            started = time.perf_counter()
            try:
                delivery = self._deliver(target, None)
            except Untestable as error:
                log, seconds = self.journal.log_name("build", target), time.perf_counter() - started
                tried = (self.journal.folder / log).exists()
                obtained = Obtained(
                    target.id, seconds, tried, None, error.cause, log * tried or None
                )
                tell(Notice("untestable", label, error.cause))
            else:
                seconds = time.perf_counter() - started
                obtained = Obtained(
                    target.id,
                    seconds,
                    delivery.built,
                    delivery.digest,
                    packages=delivery.packages,
                    options=mask_words(delivery.options),
                )
                if delivery.built:
                    tell(Built(label, seconds))
        self.journal.append(obtained)
        return obtained

    def _deliver(self, target: Target, pinned: str | None) -> Delivery:
        log = self.journal.folder / self.journal.log_name("build", target)
        source, revision = self.source(target.revision.source), target.revision
        delivery = (
            source.obtain_with(revision, target.pins, log)
            if target.pins
            else source.obtain(revision, pinned, log)
        )
        self._artifacts[target.artifact_key] = delivery.artifact
        return delivery
