"""A job under way: what its steps measure with, and how they tell the user."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

from regbisect import findings
from regbisect.artifacts.sources.source import Source
from regbisect.domain.events import (
    Activity,
    Advance,
    Answered,
    Event,
    Forecast,
    Narrowed,
    Progress,
    Question,
    RoundDone,
    StepBegan,
)
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, processes
from regbisect.domain.messages import Message
from regbisect.domain.records import Note, PhaseResult, Suspected
from regbisect.domain.result import Suspect
from regbisect.domain.spec import Spec
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.jobs.lab.journalled import JournalledLab
from regbisect.jobs.storage.journals import OpenJournal
from regbisect.report.result import worded
from regbisect.search.budget import FRUGAL, Budget
from regbisect.search.trial import Standing, Trial
from regbisect.servers.profile import Profile
from regbisect.stats.assess import Rules
from regbisect.stats.contrast import Contrast

# An investigation asks these questions in turn, each with its usual range of launches.
_QUESTIONS: dict[Question, tuple[int, int] | None] = {
    "work": None,
    "release": (12, 40),
    "mended": (8, 100),
    "setting": (6, 100),
    "advice": (8, 30),
    "commit": None,
}
# Where launches are dear, the rounds of the ends mostly answer the next three questions too.
_FRUGAL_QUESTIONS: dict[Question, tuple[int, int] | None] = {
    "work": None,
    "release": None,
    "mended": None,
    "advice": None,
    "setting": (6, 40),
    "commit": None,
}


@dataclass
class Job:
    """A resumed job takes its steps again, and finds their launches in the journal."""

    lab: JournalledLab
    profile: Profile
    tell: Callable[[Event], None]
    time_left: Callable[[], float]  # The function gives the seconds until the deadline.
    _asked: StepBegan | None = None

    @property
    def journal(self) -> OpenJournal:
        return self.lab.journal

    @property
    def spec(self) -> Spec:
        return self.journal.start.spec

    def source_of(self, target: TargetId) -> Source:
        return self.lab.supply.source_of(self.journal.targets[target])

    def rules(self, target: TargetId) -> Rules:
        return Rules.of(self.spec.verdicts, self.journal.workload(target))

    def trial(self, phase: str, budget: Budget) -> Trial:
        """The journal keeps the trial's launches under `phase`, so that name never changes."""
        if self.journal.is_frugal:
            budget = FRUGAL.get(budget, budget)
        budget = budget.limited(*self.journal.limits)
        tell = partial(self._hear, phase)
        return Trial(self.lab, phase, budget, self.spec.verdicts.seed, tell, self._watch)

    def sharing(self, trial: Trial) -> Trial:
        """Returns the same trial for several kinds of work, which may share their launches."""
        return replace(trial, side=self.lab.side) if self.spec.shares_launches else trial

    def reusing(self, trial: Trial) -> Trial:
        """Where launches are dear, the same trial first looks at the rounds of the ends."""
        if not self.journal.is_frugal:
            return trial
        return replace(trial, earlier=self.journal.planned_launches)

    def record(self, result: PhaseResult) -> None:
        if self.journal.results.get(result.phase) != result:
            self.journal.append(result)

    def ask(self, question: Question, launches_like: Sequence[Launch] = ()) -> None:
        """Tells the user what comes next, and how long that takes if launches are like these."""
        seconds = None
        questions = _FRUGAL_QUESTIONS if self.journal.is_frugal else _QUESTIONS
        if launches_like and (usual := questions[question]):
            each = seconds_a_launch(launches_like)
            seconds = usual[0] * each, usual[1] * each
        number = list(questions).index(question) + 1
        self._asked = StepBegan(number, len(questions), question, seconds)
        self.tell(self._asked)

    def answer(self, question: Question) -> None:
        self.tell(Answered(question, worded(findings.of(self.journal), self.journal)))

    def _hear(self, phase: str, event: Event) -> None:
        if isinstance(event, Narrowed):
            suspects = (Suspect(label, round(float(chance), 2)) for label, chance in event.suspects)
            self.journal.append_once(Suspected(phase, tuple(suspects)))
        self.tell(event)

    def _watch(self, standing: Standing) -> None:
        stage, contrasts = standing.stage, standing.contrasts
        recorded = [len(self.journal.rounds(stage, contrast.new)) for contrast in contrasts]
        if standing.rounds < min(recorded, default=0):
            return  # A resumed job is retracing its steps.
        largest = None
        if contrasts:
            contrast = max(contrasts, key=_news_value)
            largest = self.journal.targets[contrast.new], verdicts.row(self.journal, contrast)
        tries_a_remedy = stage.phase == "diagnoses"
        self.tell(RoundDone(stage.kind, standing.rounds, self._asked, largest, tries_a_remedy))
        is_timed = stage == self.journal.plan.stage and not (largest and largest[1].answers)
        if standing.rounds == 1 < standing.most_rounds and is_timed and not self.journal.is_frugal:
            self.tell(Forecast(standing.seconds_a_round))


def seconds_a_launch(launches: Sequence[Launch]) -> float:
    """The launches that share a process count as one."""
    return sum(launch.seconds for launch in launches) / max(1, processes(launches))


def _news_value(contrast: Contrast) -> tuple[bool, float]:
    return contrast.changed, abs(contrast.estimate) / contrast.scale.margin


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
                if not is_new:
                    return
            self._terminal.tell(event)

    def transfer(self, activity: Activity) -> AbstractContextManager[Advance]:
        return self._terminal.transfer(activity)

    def confirm(self, question: str) -> bool:
        return self._terminal.confirm(question)
