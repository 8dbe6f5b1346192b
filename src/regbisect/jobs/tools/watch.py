"""One step of a history. Whenever it is killed, the next one finishes it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from regbisect.domain.events import Progress
from regbisect.domain.history import HISTORY_FORMAT, Night, open_alerts
from regbisect.domain.journal import Journal, Watched
from regbisect.errors import InputError
from regbisect.files import write_atomically
from regbisect.jobs.job import Job
from regbisect.jobs.storage.histories import HistoryFolder
from regbisect.jobs.storage.journals import Stored
from regbisect.report import history as pages
from regbisect.report.privacy import Scrubber


def unfinished(history: HistoryFolder, progress: Progress) -> Job | None:
    """The step that was cut short, unless its folder is gone or can no longer go on."""
    if folder := history.pending:
        with suppress(InputError):
            journal = Stored(folder).journal
            return Job(journal.start.spec, progress).resume(folder, journal, None)
    return None


def begin(history: HistoryFolder, job: Job, out: Path | None) -> Job | None:
    if not job.begin_night(out, history.nights()):
        return None
    history.remember(Stored(job.folder).journal.start)
    history.set_pending(job.folder)
    return job


def is_measured(results: Path) -> bool:
    return Stored(results).journal.result(Watched) is not None


def keep(history: HistoryFolder, results: Path) -> Night:
    """Each part can be done again. The step counts as told only once `pending` is cleared."""
    watched = Stored(results).journal.result(Watched)
    assert watched
    history.keep_reports(watched.night, results)
    history.add(watched.night)
    publish(history)
    return watched.night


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
    history.set_pending(None)  # A step that was cut short has been given this night's number.
    history.add(night)
    publish(history)
    return night


def publish(history: HistoryFolder) -> None:
    start = history.start()
    assert start
    nights = Scrubber(Journal([start]), prompts=start.spec.report.prompts).shared(history.nights())
    history.site.mkdir(exist_ok=True)
    for name, text in pages.files(nights).items():
        write_atomically(history.site / name, text)
