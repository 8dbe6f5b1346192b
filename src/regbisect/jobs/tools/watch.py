"""One step of a history. Whenever it is killed, the next one finishes it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from regbisect import findings
from regbisect.domain.events import Progress
from regbisect.domain.history import HISTORY_FORMAT, Night, open_alerts
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.records import Watched
from regbisect.domain.spec import Privacy, Spec
from regbisect.errors import InputError
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.files import write_atomically
from regbisect.jobs.beginning import begin_night
from regbisect.jobs.kit import Kit
from regbisect.jobs.planning.nights import Past
from regbisect.jobs.runner import Runner, resume
from regbisect.jobs.storage.histories import HistoryFolder
from regbisect.jobs.storage.journals import Stored
from regbisect.report import publish as reports
from regbisect.report.sections import history as pages
from regbisect.report.sharing.privacy import Scrubber


def unfinished(history: HistoryFolder, folder: Path, progress: Progress) -> Runner | None:
    """Returns the step that was cut short, unless its folder is gone or can no longer go on."""
    with suppress(InputError, OSError, ValueError):
        stored = Stored(folder)
        if stored.is_own:
            return resume(Kit(stored.journal.start.spec, progress), folder, stored.journal)
    progress.tell(Message("step_lost"))
    history.drop_pending([folder])
    return None


def begin(
    history: HistoryFolder, spec: Spec, out: Path | None, progress: Progress, *, is_changed: bool
) -> Runner | None:
    past = Past(history.nights(), history.last_alert, is_changed)
    if not (job := begin_night(Kit(spec, progress), out, past)):
        return None
    start = Stored(job.folder).journal.start
    scrubber = Scrubber(Journal([start]), "private")
    history.remember(replace(scrubber.shared(start), spec=scrubber.options(start.spec)))
    history.set_pending([*history.pending, job.folder])
    return job


def is_measured(results: Path) -> bool:
    return Stored(results).journal.result(Watched) is not None


def keep(history: HistoryFolder, results: Path) -> Night:
    """Each part can be done again. The step counts as told only once it is no longer pending."""
    stored = Stored(results)
    watched = stored.journal.result(Watched)
    assert watched
    night = watched.night
    if stored.privacy == "open" and (night.alerts or night.grown):
        with scratch_folder() as private:
            found = findings.of(stored.journal)
            reports.publish(
                found, stored.journal, stored.log, private, privacy="private", drawing=True
            )
            history.keep_reports(night, private)
    else:
        history.keep_reports(night, results)
    history.add(_without_secrets(night, Scrubber(stored.journal, "private")))
    publish(history)
    return night


def _without_secrets(night: Night, scrubber: Scrubber) -> Night:
    """A history is made to be committed. Later steps need its revisions and metrics by name."""
    shared: Night = scrubber.shared(night)
    return replace(
        shared,
        head=replace(shared.head, name=night.head.name),
        base=night.base,
        held_against=night.held_against,
        machine=night.machine,
        readings=night.readings,
    )


def accept(history: HistoryFolder, numbers: Sequence[str]) -> Night:
    nights = history.nights()
    known = [str(alert.number) for alert in open_alerts(nights)]
    chosen = known if "all" in numbers else numbers
    if not known or set(chosen) - set(known):
        hint = f"The open ones: {', '.join(known)}." if known else "None is open."
        raise InputError(f"There is no open alert {', '.join(numbers)}.", hint)
    latest = nights[-1]
    night = Night(
        HISTORY_FORMAT,
        latest.number + 1,
        datetime.now(UTC).isoformat(),
        latest.head,
        latest.base,
        failure=latest.failure,
        machine=latest.machine,
        accepted=tuple(map(int, chosen)),
    )
    history.set_pending([])  # A step that was cut short has been given this night's number.
    history.add(night)
    publish(history)
    return night


def publish(history: HistoryFolder) -> None:
    start = history.start()
    assert start
    privacy: Privacy = "private" if start.spec.report.prompts else "strict"
    nights = Scrubber(Journal([start]), privacy).shared(history.nights())
    history.site.mkdir(exist_ok=True)
    for name, text in pages.files(nights).items():
        write_atomically(history.site / name, text)
