"""What differs between two targets beside their speed: their work, set-up and timers."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, mode

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.messages import Difference, Message, Observation
from regbisect.domain.records import Blame
from regbisect.domain.result import Result
from regbisect.domain.target import Target
from regbisect.findings.setups import setup
from regbisect.stats import work
from regbisect.stats.counts import COUNTS

_TIMERS = {"prompt": "ttft", "generation": "latency"}  # Each timer matches a metric of ours.
_TOKENS = ("prompt_tokens", "output_tokens")
_SHARES = ("reused_tokens", "accepted_drafts")
_NO_BACKEND = "none in the log"


@dataclass(frozen=True)
class Sides:
    """Two targets, and their completed launches from the same rounds."""

    old: Target
    new: Target
    before: list[Outcome]
    after: list[Outcome]

    @property
    def facts(self) -> tuple[dict[str, str], dict[str, str]]:
        return setup(self.old, self.before).facts, setup(self.new, self.after).facts


def of(journal: Journal, result: Result) -> Iterator[Difference | Message]:
    told: list[object] = []
    pairs = list(_pairs(journal, result))
    changed = {row.sides for row in (*result.comparisons, *result.steps) if row.changed}
    for pair in pairs:
        old, new, observed = pair.old, pair.new, [*observations(pair)]
        if old.configuration != new.configuration:
            had_effect = observed or (old.id, new.id) in changed
            if not had_effect and pair.after[0].facts and _settings(old) != _settings(new):
                yield Message("same_setup", targets=(old, new), about=new.revision.name)
            # Settings are meant to change the set-up, but other work makes speeds incomparable.
            for what, before, after in observed:
                if what in _TOKENS and old.configuration.work == new.configuration.work:
                    yield Difference(what, old, new, before, after)
        elif old.artifact_key != new.artifact_key:
            for what, before, after in observed:
                # What differs at a culprit, or in other work, need not be said again.
                versions = () if result.culprits else (old.name, new.name)
                seen = what if journal.start.spec.sweep.survey else (what, before, after)
                if (seen, versions) in told:
                    continue
                told.append((seen, versions))
                is_suspect = _may_be_the_cause(result, pair, pairs, (what, before, after))
                hints = _hints(journal, pair, what) if is_suspect else (None, ())
                yield Difference(what, old, new, before, after, *hints)
            for timer, client in _TIMERS.items():
                if moved := _timer_alone_moved(pair, timer, client):
                    terms, about = (timer, client), new.revision.name
                    yield Message("timer_changed", (), (old, new), moved, terms, about=about)


def _may_be_the_cause(
    result: Result,
    pair: Sides,
    pairs: Sequence[Sides],
    change: tuple[str, Observation, Observation],
) -> bool:
    """A change is cleared if the slowdown came at another step, or if it did no harm elsewhere."""
    steps = [culprit.comparison for culprit in result.culprits] or list(result.steps)
    slower = {(step.baseline, step.target) for step in steps if step.verdict == result.sought}
    equal = {(row.baseline, row.target) for row in result.deciding if row.verdict == "same"}
    equal -= {(row.baseline, row.target) for row in result.deciding if row.verdict != "same"}
    if (pair.old.name, pair.new.name) not in slower:
        return not slower and (pair.old.name, pair.new.name) not in equal
    harmless = [other for other in pairs if (other.old.name, other.new.name) in equal]
    return all(change not in observations(other) for other in harmless)


def _hints(journal: Journal, pair: Sides, fact: str) -> tuple[str | None, tuple[str, ...]]:
    """Returns what pins the fact and what sets it back, unless it only follows another fact."""
    server = journal.start.server
    setter, sides = server.setters.get(fact), pair.facts
    if not (setter and all(fact in facts for facts in sides)):
        return server.pins.get(fact), ()
    old, new = (setter.restoring(fact, facts) for facts in sides)
    return (None, ()) if old and old == new else (server.pins.get(fact), old)


def _pairs(journal: Journal, result: Result) -> Iterator[Sides]:
    """Pairs each culprit with its predecessor, then each target with the one before it."""
    blamed = {blame.between: blame.stage for blame in journal.of(Blame)}
    sides = (culprit.comparison.sides for culprit in result.culprits)
    stages = {pair: blamed[pair] for pair in sides if pair in blamed}
    planned = journal.plan.stage
    for group in journal.plan.groups:
        worked = (target for target in group if journal.outcomes(planned, target))
        stages |= dict.fromkeys(pairwise(worked), planned)
    for (old, new), stage in stages.items():
        before, after = (journal.outcomes(stage, side) for side in (old, new))
        if before and after:
            yield Sides(journal.targets[old], journal.targets[new], before, after)


def _settings(target: Target) -> object:
    return target.configuration.options, target.configuration.env, target.configuration.flags


def observations(pair: Sides) -> Iterator[tuple[str, Observation, Observation]]:
    """Yields the name of each thing that differs, with its two values."""
    for other in work.other_work(zip(pair.before, pair.after, strict=False)):
        yield other.kind, other.before, other.after
    endings = [dict(mode(map(_finishes, side))) for side in (pair.before, pair.after)]
    if all(endings) and endings[0] != endings[1]:
        yield "finish_reasons", endings[0], endings[1]
    for name in _SHARES:
        if all(map(COUNTS[name].worsened, pair.before, pair.after)):
            read = COUNTS[name].read
            yield name, read(pair.before[0]) or 0, read(pair.after[0]) or 0
    for name, read in {"thinking": _thinking, "gpu_share": COUNTS["gpu_share"].read}.items():
        first, second = (mode(map(read, side)) for side in (pair.before, pair.after))
        if first is not None and second is not None and first != second:
            yield name, first, second
    old, new = pair.facts
    if "backend" in old | new:
        old, new = {"backend": _NO_BACKEND} | old, {"backend": _NO_BACKEND} | new
    for fact in old:
        if fact in new and new[fact] != old[fact]:
            yield fact, old[fact], new[fact]


def _totals(outcomes: Sequence[Outcome], read: Callable[[Timing], float | None]) -> list[float]:
    totals = (sum(read(timing) or 0 for timing in outcome.timings) for outcome in outcomes)
    return [total for total in totals if total]


def _apart(before: list[float], after: list[float]) -> bool:
    return bool(before and after) and (max(before) < min(after) or max(after) < min(before))


def _finishes(outcome: Outcome) -> tuple[tuple[str, int], ...]:
    reasons = Counter(timing.finish for timing in outcome.timings if timing.finish)
    return tuple(sorted(reasons.items()))


def _thinking(outcome: Outcome) -> float | None:
    return any(timing.thinking for timing in outcome.timings)


def _timer_alone_moved(pair: Sides, timer: str, client: str) -> tuple[float, ...] | None:
    sides = (pair.before, pair.after)
    said = [_totals(side, lambda timing: timing.server_ms.get(timer)) for side in sides]
    seen = [_totals(side, lambda timing: timing.values.get(client)) for side in sides]
    if not (_apart(*said) and min(map(len, said + seen)) >= 3):
        return None
    figures = said_before, said_after, seen_before, seen_after = [*map(median, said + seen)]
    change = said_after - said_before
    large = not 0.5 < said_after / said_before < 2 and abs(change) > 0.05 * seen_before
    followed = _apart(*seen) and (seen_after - seen_before) / change > 0.5
    loads = [
        median(_totals(side, lambda timing: timing.server_ms.get("load")) or [0]) for side in sides
    ]
    moved_to_loading = (loads[0] - loads[1]) / change > 0.5
    return tuple(figures) if large and not (followed or moved_to_loading) else None
