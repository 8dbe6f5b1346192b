"""Reads the logs that the user named, or else their server's own, and any history."""

from pathlib import Path

from regbisect.artifacts.sources import installation
from regbisect.artifacts.sources.versions import AS_INSTALLED
from regbisect.domain.events import Activity
from regbisect.domain.history import USUAL_FOLDER
from regbisect.domain.journal import Diagnosed
from regbisect.errors import InputError
from regbisect.findings import logged
from regbisect.jobs.job import Job
from regbisect.jobs.storage.histories import HistoryFolder
from regbisect.servers import user_logs


def read(job: Job) -> None:
    is_own = any(target.revision.name == AS_INSTALLED for target in job.journal.planned)
    is_read = job.journal.result(Diagnosed, "logs") is not None  # A live log keeps growing.
    if is_read or not (is_own or job.spec.launch.logs):
        return
    profile, files = job.profile, [Path(name) for name in job.spec.launch.logs]
    found = []
    for file in files:
        job.tell(Activity("read", file.name))
        found.append(user_logs.setups(file.name, user_logs.blocks_of(file), profile))
    if not files:
        found.append(user_logs.setups("installed", installation.logged(profile), profile))
    setups = found[0] if len(found) == 1 else [setup for own in found for setup in own[-1:]]
    job.record(Diagnosed("logs", logged.diagnoses(setups, profile), logs=tuple(setups)))


def read_history(job: Job) -> None:
    """Only a history knows how the same build measured before a driver or the kernel changed."""
    history = HistoryFolder(Path(job.spec.launch.history or USUAL_FOLDER).expanduser())
    if job.spec.launch.history and not history.exists():
        raise InputError(f"{history.folder} is no history.", "`regbisect watch` makes one.")
    if history.exists() and (nights := history.nights()):
        job.record(Diagnosed("history", logged.of_a_history(nights)))
