"""Lets a trial or a search ask about answers as it asks about a time.

A launch's level is 100 if its answers differ from the reference's, and 0 if they do not. So two
versions that are both off make no step.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from regbisect.domain.launch import Launch, Outcome, completed
from regbisect.domain.metrics import ANSWERS, METRICS
from regbisect.domain.result import Agreement, Verdict
from regbisect.domain.target import TargetId
from regbisect.stats.answers import Reference
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Judgement
from regbisect.stats.scale import ByRound, Scale

_ROUNDS = 2  # The second shows that the first was no accident.


@dataclass(frozen=True)
class AnswerScale(Scale):
    reference: Reference | None = field(default=None, compare=False)

    @classmethod
    def against(cls, sides: Iterable[Iterable[Outcome]]) -> "AnswerScale":
        """The first side that has answered is the reference, and its later launches the control."""
        metric, reference = METRICS[ANSWERS], None
        for side in sides:
            if given := [outcome.answers for outcome in side if outcome.answers]:
                reference = Reference(given[0], given[1:])
                break
        return cls(metric, None, False, metric.absolute_margin or 0, reference=reference)

    def value(self, outcome: Outcome) -> float | None:
        return _level_of(self.reference, outcome)

    def _on_common_ground(self, old: Outcome, new: Outcome) -> tuple[float, float]:
        if not old.answers or self.value(old) is not None:
            return self.level(old), self.level(new)
        # The requests are not the reference's, as when a search cuts them down.
        own = Reference((old if self.direction > 0 else new).answers)
        return self._level(_level_of(own, old)), self._level(_level_of(own, new))


@dataclass(frozen=True, eq=False)
class AnswerContrast(Contrast):
    """Answers have no noise and no stalls, so two rounds settle them."""

    scale: AnswerScale

    @cached_property
    def agreement(self) -> Agreement | None:
        """The two sides against each other, whichever target the scale starts from."""
        old, new = completed(self.before.values()), completed(self.after.values())
        reference = self.scale.reference
        if not (reference and old and new):
            return None
        direct = reference.between(old[0].answers, new[0].answers)
        if direct.differing or not self.differences.any():
            return direct
        # The verdict rests on which side left the reference, which noise can hide between the two.
        departures = (reference.agreement(outcome.answers) for outcome in (*old, *new))
        return max(departures, key=lambda agreement: agreement.differing)

    @cached_property
    def judgement(self) -> Judgement:
        return Judgement(self.estimate, -math.inf, math.inf, len(self.differences))

    def is_above(self, size: float, alpha: float) -> bool:
        return self.is_final and bool((self.differences > size).all())

    def is_below(self, size: float, alpha: float) -> bool:
        return self.is_final and not self._is_unsure and bool((self.differences < size).all())

    @property
    def is_final(self) -> bool:
        return self.rounds >= _ROUNDS

    @cached_property
    def _shown(self) -> Verdict:
        signs = set(np.sign(self.differences))
        if signs == {0}:
            return "inconclusive" if self._is_unsure else "same"
        if len(signs) != 1 or len(self.differences) < _ROUNDS:
            return "inconclusive"
        return "worse" if signs.pop() > 0 else "better"

    @property
    def _is_unsure(self) -> bool:
        return self.agreement is not None and self.agreement.verdict == "unsure"

    @cached_property
    def _outlying(self) -> NDArray[np.bool]:
        return np.zeros(len(self.differences), bool)


def contrast_of(
    old: TargetId, new: TargetId, scale: Scale, alpha: float, before: ByRound, after: ByRound
) -> Contrast:
    """The contrast of the kind that the scale calls for."""
    if isinstance(scale, AnswerScale):
        return AnswerContrast(old, new, scale, alpha, before, after)
    return Contrast(old, new, scale, alpha, before, after)


def contrast_among(
    old: TargetId, new: TargetId, scale: Scale, alpha: float, launches: Iterable[Launch]
) -> Contrast:
    rounds: dict[TargetId, dict[int, Launch]] = {old: {}, new: {}}
    for launch in launches:
        rounds[launch.target][launch.round] = launch
    return contrast_of(old, new, scale, alpha, rounds[old], rounds[new])


def _level_of(reference: Reference | None, outcome: Outcome) -> float | None:
    agreement = reference.agreement(outcome.answers) if reference else None
    return 100 * bool(agreement.differing) if agreement and agreement.requests else None
