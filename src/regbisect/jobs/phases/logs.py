"""Reads the logs that the user named, or else their server's own, and any history."""

from pathlib import Path

from regbisect.artifacts.sources import installation
from regbisect.artifacts.sources.versions import AS_INSTALLED
from regbisect.domain.events import Activity
from regbisect.domain.history import USUAL_FOLDER
from regbisect.domain.journal import Diagnosed
from regbisect.errors import InputError
from regbisect.findings import logged
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.jobs.storage.histories import HistoryFolder
from regbisect.search.budget import BRIEF
from regbisect.search.trial import Trial
from regbisect.servers import user_logs


def _read(case: Case, trial: Trial) -> Diagnosed:
    profile, files = case.profile, [Path(name) for name in case.spec.launch.logs]
    found = []
    for file in files:
        case.tell(Activity("read", file.name))
        found.append(user_logs.setups(file.name, user_logs.blocks_of(file), profile))
    if not files:
        found.append(user_logs.setups("installed", installation.logged(profile), profile))
    setups = found[0] if len(found) == 1 else [setup for own in found for setup in own[-1:]]
    return Diagnosed(trial.phase, logged.diagnoses(setups, profile), logs=tuple(setups))


def _has_logs(case: Case) -> bool:
    is_own = any(target.revision.name == AS_INSTALLED for target in case.journal.planned)
    is_read = case.journal.result(Diagnosed, "logs") is not None  # A live log keeps growing.
    return not is_read and (is_own or bool(case.spec.launch.logs))


def _history(case: Case, trial: Trial) -> Diagnosed | None:
    """Only a history knows how the same build measured before a driver or the kernel changed."""
    history = HistoryFolder(Path(case.spec.launch.history or USUAL_FOLDER).expanduser())
    if case.spec.launch.history and not history.exists():
        raise InputError(f"{history.folder} is no history.", "`regbisect watch` makes one.")
    nights = history.nights() if history.exists() else []
    return Diagnosed(trial.phase, logged.of_a_history(nights)) if nights else None


HISTORY = Phase("history", _history, BRIEF)
LOGS = Phase("logs", _read, BRIEF, _has_logs)
