"""The one way to put a question to the lab: is this effect above or below that bar?

A trial owns the order of the launches, the error rate, giving up, and its phase's budget. A search
only chooses what to ask next.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from regbisect.domain.events import Event
from regbisect.domain.launch import Launch, Stage, StageKind
from regbisect.domain.target import TargetId
from regbisect.search.budget import Budget
from regbisect.search.lab import Lab
from regbisect.search.order import TURN, balanced
from regbisect.stats.agreement import contrast_among
from regbisect.stats.assess import ALPHA, Assessment, Rules
from regbisect.stats.bars import Bar, Height
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

Group = tuple[TargetId, ...]
Until = Callable[[Assessment], bool]  # Such a rule says whether a table has had enough rounds.
BARREN = 6  # If so many samples give no pair of values, more will not.


@dataclass(frozen=True)
class Ruling:
    answer: Height
    stage: Stage
    contrast: Contrast
    is_withdrawn: bool = False


@dataclass(frozen=True)
class Standing:
    """How far a comparison has come, for the user to watch."""

    stage: Stage
    rounds: int
    most_rounds: int
    seconds_a_round: float
    contrasts: list[Contrast]


@dataclass(eq=False)
class Series:
    """The rounds of one group in one stage. It can be left and taken up again."""

    stage: Stage
    targets: Group
    launches: list[Launch] = field(default_factory=list)
    rounds: int = 0
    seconds: float = 0
    is_cut_short: bool = False


class Question(ABC):
    """What a series of rounds is to settle."""

    series: Series

    @abstractmethod
    def is_settled(self) -> bool: ...

    def is_promising(self) -> bool:
        """Whether more rounds are likely to pay."""
        return False

    @property
    def batch(self) -> int:
        """So many rounds make one sample."""
        return 1

    @property
    def contrasts(self) -> list[Contrast]:
        """The contrasts that have a pair of values so far."""
        return []

    @property
    def is_barren(self) -> bool:
        return not self.contrasts and self.series.rounds >= BARREN * self.batch

    def hear(self) -> None:
        """The series has grown, so what was worked out from it no longer holds."""
        vars(self).pop("reading", None)


@dataclass(frozen=True)
class Trial:
    lab: Lab
    phase: str
    budget: Budget
    seed: int
    tell: Callable[[Event], None] = lambda event: None
    watch: Callable[[Standing], None] | None = None
    side: Callable[[TargetId], Hashable] | None = None  # Targets of one side can share a launch.
    earlier: Sequence[Launch] = ()  # These rounds of one stage spare a question its own.
    _series: dict[tuple[Stage, Group], Series] = field(default_factory=dict)

    def quiet(self) -> "Trial":
        """The same trial, for a search on the side whose messages would confuse the user."""
        return replace(self, tell=lambda event: None)

    def stage(self, kind: StageKind, *between: TargetId) -> Stage:
        return Stage(self.phase, kind, between)

    def ask(
        self,
        baseline: TargetId,
        target: TargetId,
        scale: Scale,
        bar: Bar,
        *,
        kind: StageKind = "confirm",
        attempt: int | None = None,
        withdraws: Callable[[Contrast], bool] = lambda contrast: False,
    ) -> Ruling:
        """The same question goes on from the rounds that it has had.

        Suspects for one change count their `attempt` from zero, and share one error rate.
        `withdraws` sees the rounds after each turn, and may take the question back.
        """
        series = self.series(self.stage(kind, baseline, target))
        question = _Pair(series, scale, _share(attempt) * ALPHA, bar, withdraws)
        self.play([question])
        answer = bar.answer(question.reading)
        is_withdrawn = answer == "unsure" and withdraws(question.reading)
        return Ruling(answer, question.series.stage, question.reading, is_withdrawn)

    def settle(self, stage: Stage, rules: Rules, until: Until) -> Assessment:
        """Asks about every metric of the stage's targets at once."""
        return self.settle_all(stage, {stage.between: rules}, until)[0]

    def settle_all(
        self, stage: Stage, groups: Mapping[Group, Rules], until: Until
    ) -> list[Assessment]:
        tables = [Table(self.series(stage, group), groups[group], until) for group in groups]
        self.play(tables)
        return [table.reading for table in tables]

    def glance(self, baseline: TargetId, target: TargetId, scale: Scale) -> Contrast:
        """One round, which shows what to ask next and decides nothing."""
        series = self.series(self.stage("probe", baseline, target))
        if not series.rounds:
            self._add_round([series], spent=0)
        return contrast_among(baseline, target, scale, ALPHA, series.launches)

    def sample(
        self, stage: Stage, number: int, targets: Sequence[TargetId], batch: int = 1
    ) -> list[Launch]:
        """Launches for a search's belief. They count in no verdict."""
        numbers = range(number * batch, (number + 1) * batch)
        return [launch for turn in numbers for launch in self._round(stage, turn, targets, spent=0)]

    def series(self, stage: Stage, targets: Group = ()) -> Series:
        targets = targets or stage.between
        return self._series.setdefault((stage, targets), Series(stage, targets))

    def play(self, questions: Sequence[Question]) -> None:
        """The questions take turns, until each is settled or their shared budget is spent."""
        self.lab.prepare([target for question in questions for target in question.series.targets])
        questions = [question for question in questions if not self._borrows(question)]
        while unsettled := [
            question for question in questions if self._goes_on(question, questions)
        ]:
            parties = self._parties(unsettled)
            for party in parties:
                for _ in range(self._turn(party[0])):
                    self._add_round([question.series for question in party], _spent(questions))
                    for question in party:
                        question.hear()
                    if any(question.series.is_cut_short for question in party):
                        return
                    if self.watch and party is parties[-1]:
                        self.watch(self._standing(party[-1], questions))

    def _borrows(self, question: Question) -> bool:
        """Earlier rounds serve only if they are enough, since later ones would not match them."""
        own = question.series
        launches = [launch for launch in self.earlier if launch.target in own.targets]
        counts = Counter(launch.target for launch in launches)
        if own.rounds or len(counts) < len(own.targets):
            return False
        seconds = sum(launch.seconds for launch in launches)
        rounds = min(counts.values())
        question.series = Series(launches[0].stage, own.targets, launches, rounds, seconds)
        if not self._goes_on(question, [question]):
            return True
        question.series = own
        question.hear()
        return False

    def _parties(self, questions: Sequence[Question]) -> list[list[Question]]:
        """Where a side's targets can share a launch, their questions play each round together."""
        if not self.side:
            return [[question] for question in questions]
        by_rounds = defaultdict(list)
        for question in questions:
            by_rounds[question.series.rounds].append(question)
        return list(by_rounds.values())

    def _goes_on(self, question: Question, questions: Sequence[Question]) -> bool:
        series = question.series
        if series.is_cut_short or sum(map(self.lab.testable, series.targets)) < 2:
            return False
        if not series.rounds:
            return True
        if question.is_settled():
            return False
        return series.rounds < self._most_rounds(question, questions)

    def _turn(self, question: Question) -> int:
        """Only a limit that the user names can end a trial in the middle of a turn."""
        turn, played = max(TURN, question.batch), question.series.rounds
        rounds = turn - played % turn
        if self.budget.is_explicit:
            return min(rounds, self.budget.rounds - played)
        return rounds

    def _most_rounds(self, question: Question, questions: Sequence[Question]) -> int:
        seconds = _seconds_a_round(questions)
        most = self.budget.rounds_for(seconds, question.batch)
        if question.series.rounds >= most and question.is_promising():
            return self.budget.rounds_for(seconds, question.batch, promising=True)
        return most

    def _standing(self, latest: Question, questions: Sequence[Question]) -> Standing:
        rounds = latest.series.rounds
        return Standing(
            latest.series.stage,
            rounds,
            max(rounds, self._most_rounds(latest, questions)),
            _seconds_a_round(questions),
            [contrast for question in questions for contrast in question.contrasts],
        )

    def _add_round(self, party: Sequence[Series], spent: float) -> None:
        targets = list(dict.fromkeys(target for series in party for target in series.targets))
        launches = self._round(party[0].stage, party[0].rounds, targets, spent)
        for series in party:
            own = [launch for launch in launches if launch.target in series.targets]
            series.launches += own
            series.rounds += 1
            series.seconds += sum(launch.seconds for launch in own)
            series.is_cut_short = len(own) < sum(map(self.lab.testable, series.targets))

    def _round(
        self, stage: Stage, number: int, targets: Sequence[TargetId], spent: float
    ) -> list[Launch]:
        self.lab.prepare(targets)
        sides = defaultdict(list)
        for target in filter(self.lab.testable, targets):
            sides[self.side(target) if self.side else target].append(target)
        by_first = {min(side): side for side in sides.values()}
        firsts = balanced(by_first, number, self.seed)
        order = [target for first in firsts for target in by_first[first]]
        return self.lab.round(stage, number, order, self.budget.left(spent))


@dataclass(eq=False)
class _Pair(Question):
    series: Series
    scale: Scale
    alpha: float
    bar: Bar
    withdraws: Callable[[Contrast], bool]

    @cached_property
    def reading(self) -> Contrast:
        baseline, target = self.series.targets
        return contrast_among(baseline, target, self.scale, self.alpha, self.series.launches)

    def is_settled(self) -> bool:
        return self.withdraws(self.reading) or self.is_barren or self.bar.is_settled(self.reading)

    def is_promising(self) -> bool:
        return self.reading.suspicious

    @property
    def batch(self) -> int:
        return self.scale.batch

    @property
    def contrasts(self) -> list[Contrast]:
        return [self.reading] if len(self.reading.differences) else []


@dataclass(eq=False)
class Table(Question):
    series: Series
    rules: Rules
    until: Until
    guests: Group = ()  # Guests play the rounds too, for the sake of later questions.

    @cached_property
    def reading(self) -> Assessment:
        judged = [target for target in self.series.targets if target not in self.guests]
        return Assessment(judged, self.series.launches, self.rules)

    def is_settled(self) -> bool:
        return self.until(self.reading) if self.contrasts else self.is_barren

    def is_promising(self) -> bool:
        return self.reading.suspicious

    @property
    def contrasts(self) -> list[Contrast]:
        return self.reading.overall


def _share(attempt: int | None) -> float:
    """Each further suspect gets less of the error rate, and the shares sum to one."""
    return 1 if attempt is None else 1 / ((attempt + 1) * (attempt + 2))


def _spent(questions: Sequence[Question]) -> float:
    return sum(question.series.seconds for question in questions)


def _seconds_a_round(questions: Sequence[Question]) -> float:
    return _spent(questions) / max(question.series.rounds for question in questions)
