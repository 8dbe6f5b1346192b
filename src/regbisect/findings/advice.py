"""What an investigation has found so far, and the advice that follows from it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from regbisect.domain.journal import Journal
from regbisect.domain.launch import completed
from regbisect.domain.records import (
    Advised,
    Cleared,
    Descended,
    Explained,
    HeldBack,
    Mended,
    Searched,
    Tuned,
)
from regbisect.domain.result import Advice, Comparison, Culprit, Inside, Investigation
from regbisect.domain.settings import WITHOUT
from regbisect.domain.target import TargetId
from regbisect.findings import setups, verdicts
from regbisect.stats.assess import Assessment

LARGE = 0.25  # A step is worth staying before if it has this share of the largest one's size.
_CAPACITIES = ("context size", "parallel slots")
_COSTS = ("rss", "vram", "load", "ttft", "decode_tps")


def costs_in(journal: Journal, group: Assessment) -> tuple[Comparison, ...]:
    """Returns the rows in which the second target is worse, by a metric that counts as a cost."""
    others = [pair for pair in group.secondary if pair.scale.metric.name in _COSTS]
    worse = [pair for pair in (*group.overall, *others) if pair.verdict == "worse"]
    return tuple(verdicts.row(journal, pair, primary=False) for pair in worse)


def shrunk(journal: Journal, before: TargetId, after: TargetId) -> dict[str, tuple[str, str]]:
    """Returns the capacities that the second target has less of, which is a cost at any speed."""
    facts = []
    for side in (before, after):
        outcomes = completed(journal.launches_of(side))
        facts.append(setups.setup(journal.targets[side], outcomes).facts)
    lost = {}
    for name in _CAPACITIES:
        old, new = (own.get(name, "") for own in facts)
        if old.isdigit() and new.isdigit() and int(new) < int(old):
            lost[name] = old, new
    return lost


def left_out(journal: Journal) -> list[str]:
    """Returns the kinds of work that the model or the server cannot do."""
    return [name for message in journal.messages("left_out") for name in message.names]


def insides(journal: Journal) -> dict[TargetId, Inside]:
    found = journal.results_of(Descended)
    return {target: inside for one in found for target, inside in one.insides.items()}


def with_inside(journal: Journal, culprit: Culprit) -> Culprit:
    return replace(culprit, inside=insides(journal).get(culprit.comparison.sides[1]))


def investigation(journal: Journal, releases: tuple[Culprit, ...] | None) -> Investigation:
    mended = _mended(journal)
    tuned = journal.result(Tuned)
    first = first_large(journal, releases or ())
    is_listed = (journal.start.spec.sources.versions or "").count(",") >= 2
    skipped = []
    if first and first.target and not is_listed:  # The gaps in a list are the user's choice.
        skipped = _skipped(first.comparison.baseline, first.comparison.target)
    return Investigation(
        is_clear=journal.result(Cleared) is not None,
        releases=releases,
        not_offered=tuple(skipped),
        newest=mended.newest if mended else None,
        mended=mended.answer if mended else None,
        tried=tuned.tried if tuned else None,
    )


def advice(
    journal: Journal, releases: Sequence[Culprit], steps: Sequence[Comparison]
) -> tuple[Advice, ...]:
    recorded = journal.results_of(Advised)
    first = first_large(journal, releases)
    step = first.comparison if first else None
    if not step and journal.result(Searched, "search"):
        step = next((row for row in steps if row.verdict == "worse"), None)
    advised = list(recorded[-1].advice) if recorded else _on_one_kind(journal, step)
    tuned = journal.result(Tuned)
    if step and tuned and all(remedy.action != "set" for remedy in advised):
        # A frugal job tries settings after its first advice, and has yet to check these.
        advised += [_scoped(journal, remedy, step) for remedy in tuned.advice]
    # Installed today, the old release would pull in the guilty package too.
    inside = first.inside if first and journal.start.source == "pypi" else None
    for place, remedy in enumerate(advised):
        if inside and remedy.action == "stay" and step and remedy.target == step.baseline:
            advised[place] = replace(remedy, packages={inside.name: inside.previous})
    advised = [_with_earlier_steps(journal, remedy, releases) for remedy in advised]
    if patch := _patch(journal, step):
        # Whoever compares builds of their own clone would rather apply a patch than go back.
        stays = [place for place, remedy in enumerate(advised) if remedy.action == "stay"]
        advised.insert(stays[0] if stays and journal.start.source == "git" else len(advised), patch)
    mended = _mended(journal)
    is_unfixed = mended is not None and mended.answer == "no" and not mended.advice
    is_users_doing = any(remedy.settings[:1] == (WITHOUT,) for remedy in advised)
    if step and advised and is_unfixed and not is_users_doing:
        advised.append(Advice("report", step.target))
    return tuple(advised)


def _with_earlier_steps(journal: Journal, remedy: Advice, releases: Sequence[Culprit]) -> Advice:
    if remedy.action != "stay":
        return remedy
    steps = [culprit.comparison for culprit in releases]
    place = _place(journal, remedy.target)
    return replace(
        remedy, keeps=tuple(step for step in steps if _place(journal, step.target) <= place)
    )


def _place(journal: Journal, revision: str) -> int:
    """A commit on a merged branch is not on the search's axis, and goes last."""
    names = journal.releases
    return names.index(revision) if revision in names else len(names)


def _mended(journal: Journal) -> Mended | None:
    return journal.result(Mended, "newest") or journal.result(Mended, "newest so far")


def _on_one_kind(journal: Journal, step: Comparison | None) -> list[Advice]:
    """Returns the remedies of a job that has not yet checked them on the other kinds of work."""
    if not step:
        return []
    results = _mended(journal), journal.result(HeldBack), journal.result(Tuned)
    advised = [remedy for result in results if result for remedy in result.advice]
    if step.baseline != step.target and all(remedy.action != "upgrade" for remedy in advised):
        advised.append(Advice("stay", step.baseline))
    return [_scoped(journal, remedy, step) for remedy in advised]


def _patch(journal: Journal, step: Comparison | None) -> Advice | None:
    hunks = journal.result(Explained, "hunks")
    if not (step and hunks and hunks.advises_patch and hunks.part.patch and hunks.part.undone):
        return None
    gain = hunks.part.undone
    return _scoped(journal, Advice("patch", gain.baseline, comparison=gain), step)


def _scoped(journal: Journal, remedy: Advice, step: Comparison) -> Advice:
    own = journal.kind_of_work(step.sides[1])
    kinds = [journal.kind_of_work(group[-1]) for group in journal.plan.groups]
    unchecked = [name for name in kinds if name != own]
    return replace(remedy, checked=(own,), unchecked=(*unchecked, *left_out(journal)))


def first_large(journal: Journal, releases: Sequence[Culprit]) -> Culprit | None:
    largest = max((culprit.comparison.size for culprit in releases), default=0)
    # A step to a side that always times out has no size.
    large = (step for step in releases if not 0 < step.comparison.size < LARGE * largest)
    return min(large, key=lambda step: _place(journal, step.comparison.target), default=None)


def _skipped(old: str, new: str) -> list[str]:
    """Names the releases that the numbers imply between two, such as 0.10.x to 0.11.x."""
    if not all(re.fullmatch(r"\d{1,6}(\.\d+)*", end) for end in (old, new)):
        return []
    before, after = ([*map(int, end.split("."))] for end in (old, new))
    if len(before) != len(after) or before >= after:
        return []
    at = next(place for place in range(len(after)) if before[place] != after[place])
    spans = []
    for place in range(at, len(after)):
        head = "".join(f"{part}." for part in after[:place])
        rest = ".x" if place < len(after) - 1 else ""
        first = before[place] + 1 if place == at else 0
        last = after[place] - 1
        if first < last:
            spans.append(f"{head}{first}{rest} to {head}{last}{rest}")
        elif first == last:
            spans.append(f"{head}{first}{rest}")
    return spans
