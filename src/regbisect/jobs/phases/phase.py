"""What a phase is, and what phases hand on to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from regbisect import findings
from regbisect.artifacts.sources.source import Source
from regbisect.domain.events import (
    Answered,
    Event,
    Forecast,
    Narrowed,
    Question,
    RoundDone,
    StepBegan,
)
from regbisect.domain.journal import PhaseResult, Suspected
from regbisect.domain.launch import Launch, processes
from regbisect.domain.result import Advice, Suspect
from regbisect.domain.spec import Spec
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.jobs.lab.journalled import JournalledLab
from regbisect.jobs.storage.journals import OpenJournal
from regbisect.report.result import worded
from regbisect.search.axis import Axis
from regbisect.search.budget import BRIEF, Budget
from regbisect.search.line import Step
from regbisect.search.trial import Standing, Trial
from regbisect.servers.profile import Profile
from regbisect.stats.contrast import Contrast


@dataclass
class Search:
    """A change between two ends, and the steps that were found to make it."""

    ends: Contrast
    axis: Axis | None = None
    steps: list[Step] = field(default_factory=list)
    step: Step | None = None  # This is the one to follow.


@dataclass
class Case:
    """A job under way. A resumed job works out its leads again, from the recorded launches."""

    lab: JournalledLab
    profile: Profile
    tell: Callable[[Event], None]
    search: Search | None = None  # It lies between the ends that the user named.
    commit_search: Search | None = None  # It lies between builds of two releases.
    remedies: list[Advice] = field(default_factory=list)  # Each helps the work that was followed.
    checked: dict[TargetId, Advice | None] = field(default_factory=dict)
    step: StepBegan | None = None
    finding: Contrast | None = None  # This is the finest change so far, on a scale where it rises.

    @property
    def journal(self) -> OpenJournal:
        return self.lab.journal

    @property
    def spec(self) -> Spec:
        return self.journal.start.spec

    def source_of(self, target: TargetId) -> Source:
        return self.lab.supply.source_of(self.journal.targets[target])

    def trial(self, phase: str, budget: Budget) -> Trial:
        budget = budget.limited(*self.journal.limits)
        tell = partial(self._hear, phase)
        return Trial(self.lab, phase, budget, self.spec.verdicts.seed, tell, self._watch)

    def sharing(self, trial: Trial) -> Trial:
        """The same trial for a table of several kinds of work, which may share their launches."""
        return replace(trial, side=self.lab.side) if self.spec.shares_launches else trial

    def record(self, result: PhaseResult) -> None:
        if self.journal.results.get(result.phase) != result:
            self.journal.append(result)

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
        self.tell(
            RoundDone(stage.kind, standing.rounds, self.step, largest, stage.phase == "diagnoses")
        )
        is_timed = stage == self.journal.plan.stage and not (largest and largest[1].answers)
        if standing.rounds == 1 < standing.most_rounds and is_timed:
            self.tell(Forecast(standing.seconds_a_round))


@dataclass(frozen=True)
class Phase:
    """Its launches and its result are recorded under its name."""

    name: str
    run: Callable[[Case, Trial], PhaseResult | None]
    budget: Budget
    applies: Callable[[Case], bool] = lambda case: True
    opens: Question | None = None  # The user is told that this step begins.
    launches: tuple[int, int] | None = None  # That step usually takes between so many.
    answers: Question | None = None  # The user hears this answer as soon as the phase ends.

    def briefly(self) -> "Phase":
        return replace(self, budget=BRIEF)


def explains(part: str) -> Callable[[Case], bool]:
    """Such a phase needs a finding, and `--only` may leave it out."""

    def applies(case: Case) -> bool:
        only = case.spec.search.only
        return case.finding is not None and (not only or part in only)

    return applies


def run_all(phases: Sequence[Phase], case: Case) -> None:
    steps = [phase.opens for phase in phases if phase.opens]
    for phase in phases:
        if not phase.applies(case):
            continue
        if phase.opens:
            number = steps.index(phase.opens) + 1
            case.step = StepBegan(number, len(steps), phase.opens, _seconds(case, phase))
            case.tell(case.step)
        if result := phase.run(case, case.trial(phase.name, phase.budget)):
            case.record(result)
        if phase.answers:
            case.answer(phase.answers)


def _seconds(case: Case, phase: Phase) -> tuple[float, float] | None:
    """The ends' first launches show what one takes, with all the work that it served."""
    if not (case.search and phase.launches):
        return None
    journal, ends = case.journal, case.search.ends
    if phase.opens == "advice":
        launches = [launch for launch in journal.of(Launch) if launch.stage == journal.plan.stage]
    else:
        launches = [launch for launch in ends.launches if not launch.is_shared]
    each = sum(launch.seconds for launch in launches) / max(1, processes(launches))
    fewest, most = phase.launches
    return fewest * each, most * each


def _news_value(contrast: Contrast) -> tuple[bool, float]:
    return contrast.changed, abs(contrast.estimate) / contrast.scale.margin
