"""Passes a job's events on to the terminal, and journals each message that has an effect."""

import threading
from contextlib import AbstractContextManager

from regbisect.domain.events import Activity, Advance, Event, Progress
from regbisect.domain.journal import Journal, Note
from regbisect.domain.messages import Message


class Teller(Progress):
    """A message is told once. Those that come before the job has a journal wait for it."""

    def __init__(self, terminal: Progress) -> None:
        self._terminal = terminal
        self._journal = Journal()
        self._lock = threading.Lock()  # A cluster's threads tell too.

    def keep_in(self, journal: Journal) -> None:
        with self._lock:
            for note in self._journal.of(Note):
                journal.append_once(note)
            self._journal = journal

    def tell(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Message) and event.is_journalled:
                is_new = self._journal.append_once(Note(event))
            else:
                is_new = True
            if is_new:
                self._terminal.tell(event)

    def transfer(self, activity: Activity) -> AbstractContextManager[Advance]:
        return self._terminal.transfer(activity)
