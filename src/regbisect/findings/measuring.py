"""What the way of measuring did to a comparison."""

import math
from collections.abc import Iterator, Sequence

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch
from regbisect.domain.messages import Message
from regbisect.domain.result import Result
from regbisect.domain.text import figure
from regbisect.findings import verdicts
from regbisect.stats.carry_over import carry_over
from regbisect.stats.contrast import Contrast


def doubts(journal: Journal, result: Result) -> Iterator[Message]:
    groups = verdicts.assessments(journal, journal.plan)
    contrasts = [contrast for group in groups for contrast in group.overall]
    yield from _copies(journal, result)
    yield from _coarse(result, contrasts)
    yield from _carry_over(journal, contrasts)


def _copies(journal: Journal, result: Result) -> Iterator[Message]:
    """A target that was named twice is a control, so a change between its copies is noise."""
    for row in result.deciding:
        if row.changed and (row.baseline, row.baseline_variant) == (row.target, row.variant):
            yield Message("copies_differ", targets=(journal.targets[row.sides[1]],))
            return


def _coarse(result: Result, contrasts: Sequence[Contrast]) -> Iterator[Message]:
    undecided = {row.metric for row in result.deciding if row.below_resolution}
    steps = {
        contrast.scale.metric.name: math.expm1(contrast.resolution)
        for contrast in contrasts
        if contrast.is_rounded_away and contrast.scale.metric.name in undecided
    }
    for metric, step in steps.items():
        yield Message("coarse", (metric,), figures=(100 * step,))


def _carry_over(journal: Journal, contrasts: Sequence[Contrast]) -> Iterator[Message]:
    """Each variant has the same versions in the same places, and any of them may come before."""
    plan = journal.plan
    launches = [launch for launch in journal.of(Launch) if launch.stage == plan.stage]
    launches = [launch for launch in launches if not launch.is_shared]
    places = {target: place for group in plan.groups for place, target in enumerate(group)}
    for contrast in contrasts:
        olds = {target for target in places if places[target] == places[contrast.old]}
        news = {target for target in places if places[target] == places[contrast.new]}
        harm = carry_over(contrast, launches, olds, news)
        if harm is None:
            continue
        sides = (contrast.new, contrast.old) if harm > 0 else (contrast.old, contrast.new)
        scale, change = contrast.scale, contrast.scale.natural(abs(harm))
        size = f"{abs(change - 1):.0%}" if scale.relative else figure(abs(change))
        targets = tuple(journal.targets[side] for side in sides)
        yield Message("carry_over", (scale.metric.name,), targets, terms=(size,))
        return
