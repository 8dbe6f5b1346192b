"""What an investigation has found so far, and the advice that follows from it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from regbisect.domain.journal import Cleared, Descended, HeldBack, Journal, Line, Mended, Tuned
from regbisect.domain.launch import Launch, Stage
from regbisect.domain.result import Advice, Comparison, Culprit, Inside, Investigation
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.stats.assess import Assessment, Rules

LARGE = 0.25  # of the largest step, for one that is worth staying before
_COSTS = ("rss", "vram", "load")


def costs(journal: Journal, stage: Stage) -> tuple[Comparison, ...]:
    """What is worse in a stage's second target than in its first: a deciding metric, or memory."""
    launches = [launch for launch in journal.of(Launch) if launch.stage == stage]
    rules = Rules.of(journal.start.spec.verdicts, journal.workload(stage.between[0]))
    group = Assessment(stage.between[:2], launches, rules)
    others = [
        pair
        for pair in group.secondary
        if pair.scale.metric.name in (*_COSTS, "ttft", "decode_tps")
    ]
    return tuple(
        verdicts.row(journal, pair, primary=False)
        for pair in (*group.overall, *others)
        if pair.verdict == "worse"
    )


def insides(journal: Journal) -> dict[TargetId, Inside]:
    found = (one for one in journal.results.values() if isinstance(one, Descended))
    return {target: inside for one in found for target, inside in one.insides.items()}


def with_inside(journal: Journal, culprit: Culprit) -> Culprit:
    return replace(culprit, inside=insides(journal).get(culprit.comparison.sides[1]))


def investigation(journal: Journal, releases: tuple[Culprit, ...] | None) -> Investigation:
    mended, tuned, first = (
        journal.result(Mended),
        journal.result(Tuned),
        first_large(journal, releases or ()),
    )
    return Investigation(
        is_clear=journal.result(Cleared) is not None,
        releases=releases,
        not_offered=tuple(_skipped(first.comparison.baseline, first.comparison.target))
        if first and first.target and (journal.start.spec.sources.versions or "").count(",") < 2
        else (),
        newest=mended.newest if mended else None,
        mended=mended.answer if mended else None,
        tried=tuned.tried if tuned else None,
    )


def advice(
    journal: Journal, releases: Sequence[Culprit], steps: Sequence[Comparison]
) -> tuple[Advice, ...]:
    mended, tuned, held = journal.result(Mended), journal.result(Tuned), journal.result(HeldBack)
    upgrades = mended.advice if mended else ()
    settings = (*(held.advice if held else ()), *(tuned.advice if tuned else ()))
    first = first_large(journal, releases)
    step = (
        first.comparison if first else next((row for row in steps if row.verdict == "worse"), None)
    )
    if not step or upgrades:
        return (*upgrades, *settings)
    report = [Advice("report", step.target)] if mended and mended.answer == "no" else []
    # Installed today, the old release would pull in the guilty package too.
    inside = first.inside if first and journal.start.source == "pypi" else None
    packages = {inside.name: inside.previous} if inside else {}
    return (*settings, Advice("stay", step.baseline, packages=packages), *report)


def first_large(journal: Journal, releases: Sequence[Culprit]) -> Culprit | None:
    names = journal.of(Line)[0].revisions
    largest = max((culprit.comparison.size for culprit in releases), default=0)
    # A step to a side that always times out has no size.
    large = (one for one in releases if not 0 < one.comparison.size < LARGE * largest)
    return min(large, key=lambda one: names.index(one.comparison.target), default=None)


def _skipped(old: str, new: str) -> list[str]:
    """The releases between two that their numbers imply."""
    if not all(re.fullmatch(r"\d{1,6}(\.\d+)*", end) for end in (old, new)):
        return []
    before, after = ([*map(int, end.split("."))] for end in (old, new))
    if len(before) != len(after) or before >= after:
        return []
    at = next(
        at for at, (first, second) in enumerate(zip(before, after, strict=True)) if first != second
    )
    spans = []
    for place in range(at, len(after)):
        head, rest = "".join(f"{part}." for part in after[:place]), ".x" * (place < len(after) - 1)
        first, last = before[place] + 1 if place == at else 0, after[place] - 1
        spans += [" to ".join(dict.fromkeys(f"{head}{end}{rest}" for end in (first, last)))] * (
            first <= last
        )
    return spans
