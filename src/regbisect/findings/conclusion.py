"""Decides the outcome of a job, once. Each rule gives way to those before it."""

from collections.abc import Sequence
from dataclasses import dataclass

from regbisect.domain.journal import Journal
from regbisect.domain.messages import Difference, Effect, Message
from regbisect.domain.metrics import LOST
from regbisect.domain.records import Obtained, Watched, Watching
from regbisect.domain.result import (
    ESSENTIALS,
    Comparison,
    Conclusion,
    Reason,
    Result,
    UntestableTarget,
)
from regbisect.domain.target import Target
from regbisect.stats.bars import LARGE


def conclude(
    journal: Journal, result: Result, messages: Sequence[Message | Difference]
) -> Conclusion:
    if result.kind == "diagnose":
        return _of_a_diagnosis(result)
    job = _Job(journal, result, [message for message in messages if isinstance(message, Message)])
    return (
        job.void("voids")
        or job.verification()
        or job.harm()
        or job.failure()
        or job.other_work()
        or job.new_benchmark()
        or job.nothing_compared()
        or job.aside()
        or job.unsure_answers()
        or job.void("bars_all_clear")
        or job.quiet_night()
        or job.gain()
        or job.clearance()
        or job.doubt()
        or Conclusion("same", "within_margin")
    )


@dataclass(frozen=True)
class _Job:
    journal: Journal
    result: Result
    messages: Sequence[Message]

    def void(self, effect: Effect) -> Conclusion | None:
        for message in self.messages:
            if message.effect == effect:
                return Conclusion("unsure", "void", warning=message.code)
        return None

    def verification(self) -> Conclusion | None:
        result = self.result
        if not (result.claim and result.verified):
            return None
        row = _counterpart(result, result.claim.comparison)
        if result.verified == "not_reproduced":
            return Conclusion("same", "not_reproduced", row)
        if result.verified == "reproduced" and row:
            return _of_a_change(row, "reproduced")
        if not row:
            return Conclusion("unsure", "nothing_compared")
        return self.void("bars_all_clear") or Conclusion("unsure", "noise", row)

    def harm(self) -> Conclusion | None:
        """Finds a slowdown or other answers. In a search for a fix, a gain beats a slowdown."""
        alerts = [alert.comparison for alert in self.result.alerts if alert.comparison]
        if self.result.kind == "watch" and not alerts:
            return None  # What an earlier night has told is not told again.
        if alerts and not self.result.culprits:
            return _of_a_change(alerts[0], "alert")
        lead = self._lead
        if lead and (lead.verdict == "worse" or lead.answers):
            return self._found(lead)
        differing = [row for row in self.result.deciding if row.answers and row.changed]
        return _of_a_change(differing[0], "change") if differing else None

    def failure(self) -> Conclusion | None:
        """A target that fails is worse than a baseline that does not."""
        if watched := self.journal.result(Watched):
            return self._failed_night(watched)
        for baseline, *others in self._groups:
            if self._untestable(baseline) or not self._failure_tells:
                continue
            for broken in filter(None, map(self._untestable, others)):
                return Conclusion("worse", "untestable", untestable=broken)
        return None

    def other_work(self) -> Conclusion | None:
        rows = [row for row in self.result.deciding if row.less_work or row.other_work]
        if not rows:
            return None
        return Conclusion("other_work", "amount" if rows[0].other_work else "lost_work", rows[0])

    def new_benchmark(self) -> Conclusion | None:
        """A baseline that fails for lack of a file that the command names means a new benchmark."""
        files = {record.target: set(record.named_files) for record in self.journal.of(Obtained)}
        for baseline, *others in self._groups:
            broken = self._untestable(baseline)
            working = [target for target in others if not self._untestable(target)]
            if not (broken and working) or self.result.kind == "watch":
                continue
            has_run = any(setup.target == working[-1].name for setup in self.result.setups)
            is_new = files.get(baseline.id, set()) < files.get(working[-1].id, set())
            if has_run and is_new and not self.result.deciding:
                return Conclusion("same", "new", untestable=broken)
            if not self._lead and self._failure_tells:
                return Conclusion("unsure", "baseline_untestable", untestable=broken)
        return None

    def nothing_compared(self) -> Conclusion | None:
        if self.result.deciding or self.result.kind == "watch":
            return None
        return Conclusion("unsure", "nothing_compared")

    def aside(self) -> Conclusion | None:
        """Finds harm in another metric. Beside a gain, only a gate minds it, if it is large."""
        rows = self.result.worse_aside
        if self._gain:
            rows = [row for row in rows if self._is_gate and _is_surely_large(row)]
        if not rows or self.result.kind == "watch":
            return None
        return Conclusion("worse", "aside", max(rows, key=lambda row: row.harm))

    def unsure_answers(self) -> Conclusion | None:
        rows = [row for row in self.result.deciding if row.answers and row.verdict != "same"]
        return Conclusion("unsure", "answers", rows[0]) if rows else None

    def quiet_night(self) -> Conclusion | None:
        """A night claims only that no new slowdown showed, so its short table need not decide."""
        if self.result.kind != "watch":
            return None
        is_over = self.journal.result(Watched) or not self.journal.of(Watching)
        return Conclusion("same", "quiet_night") if is_over else Conclusion("unsure", "unfinished")

    def gain(self) -> Conclusion | None:
        """A gate is not content with a gain while a slowdown is still possible."""
        is_open = self._most_doubtful or not self.result.complete
        if not self._gain or (self._is_gate and is_open and self.result.sought == "worse"):
            return None
        return self._found(self._gain)

    def clearance(self) -> Conclusion | None:
        """An investigation rules out a large slowdown, and a gate one beyond its margin."""
        found = self.result.investigation
        if not (found and found.is_clear) or (self._is_gate and self._most_doubtful):
            return None
        return Conclusion("same", "cleared")

    def doubt(self) -> Conclusion | None:
        if row := self._most_doubtful:
            return Conclusion("unsure", "noise" if row.more_rounds else "undecidable", row)
        rows = self.result.deciding
        if all(row.below_resolution and not row.unit for row in rows):
            return Conclusion("unsure", "too_coarse", rows[0])
        return None if self.result.complete else Conclusion("unsure", "unfinished")

    @property
    def _is_gate(self) -> bool:
        return self.journal.start.spec.verdicts.check

    @property
    def _failure_tells(self) -> bool:
        """Whether a target's failure is an answer: to a gate, or beside a target that ran."""
        result = self.result
        return self._is_gate or bool(result.deciding or (result.kind == "run" and result.setups))

    @property
    def _groups(self) -> list[list[Target]]:
        targets = self.journal.targets
        return [[targets[target] for target in group] for group in self.journal.plan.groups]

    @property
    def _lead(self) -> Comparison | None:
        result = self.result
        changed = [row for row in result.comparisons if row.primary and row.changed]
        found = [*(culprit.comparison for culprit in result.culprits), *result.steps, *changed]
        return min(found, key=lambda row: row.verdict != result.sought, default=None)

    @property
    def _gain(self) -> Comparison | None:
        """An investigation asks what got slower, so an improvement is not its finding."""
        return None if self.result.investigation else self._lead

    @property
    def _most_doubtful(self) -> Comparison | None:
        rows = [row for row in self.result.deciding if row.verdict == "inconclusive"]
        return max((row for row in rows if not row.below_resolution), key=_doubt, default=None)

    def _found(self, row: Comparison) -> Conclusion:
        is_blamed = any(culprit.comparison == row for culprit in self.result.culprits)
        return _of_a_change(row, "culprit" if is_blamed else "change")

    def _untestable(self, target: Target) -> UntestableTarget | None:
        for broken in self.result.untestable:
            if broken.target == target.name and broken.variant in (None, target.variant):
                return broken
        return None

    def _failed_night(self, watched: Watched) -> Conclusion | None:
        """Only the first of several nights without a working head is news."""
        night, (past,) = watched.night, self.journal.of(Watching)
        if not night.failure:
            return None
        broken = UntestableTarget(night.head.name, night.failure)
        if past.recent and past.recent[-1].failure:
            return Conclusion("unsure", "undecidable", untestable=broken)
        return Conclusion("worse", "untestable", untestable=broken)


def _is_surely_large(row: Comparison) -> bool:
    """The rows beside a gain have a laxer error rate, so a small harm among them can be chance."""
    if not row.interval:
        return False
    (low, high), large = row.interval, LARGE * row.margin
    if row.ratio is None:
        return high < -large if row.higher_is_better else low > large
    return high < 1 / (1 + large) if row.higher_is_better else low > 1 + large


def _of_a_change(row: Comparison, reason: Reason) -> Conclusion:
    if row.answers:
        return Conclusion("other_answers", reason, row)
    return Conclusion("better" if row.verdict == "better" else "worse", reason, row)


def _of_a_diagnosis(result: Result) -> Conclusion:
    if any(diagnosis.slows for diagnosis in result.diagnoses):
        return Conclusion("worse", "diagnosis")
    if result.untestable and not result.setups:
        return Conclusion("unsure", "nothing_compared")
    if result.diagnoses:
        return Conclusion("unsure", "suspicion")
    # A log that does not say, or a server that could not be probed, is no all-clear.
    if not result.setups and result.unseen.keys() & set(ESSENTIALS):
        return Conclusion("unsure", "undecidable")
    return Conclusion("same", "no_cause") if result.complete else Conclusion("unsure", "unfinished")


def _counterpart(result: Result, theirs: Comparison) -> Comparison | None:
    """Finds our row for a reported one: lost replies for lost replies, and speed for speed."""
    alike = [row for row in result.deciding if (row.metric == LOST) == (theirs.metric == LOST)]
    return next(iter(alike or result.deciding), None)


def _doubt(row: Comparison) -> tuple[bool, float]:
    """Sorts the row that looks worst last."""
    return row.harm > 1 or row.may_stall, row.harm if row.harm > 1 else abs(row.harm)
