"""The smallest set of a culprit's hunks that makes its change, and the patch that undoes them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from regbisect.artifacts.sources.git.builds import Builds
from regbisect.axes import hunks
from regbisect.axes.hunks import Piece
from regbisect.domain.journal import Explained
from regbisect.domain.messages import Message
from regbisect.domain.result import Explanation
from regbisect.domain.target import Revision, TargetId, short
from regbisect.findings import verdicts
from regbisect.jobs.phases.phase import Case, Phase, explains
from regbisect.search.budget import COMPARING
from regbisect.search.minimise import Minimiser
from regbisect.search.trial import Trial
from regbisect.stats import bars
from regbisect.stats.subsets import Subset

_MOST_HUNKS, _MOST_BUILDS = 400, 48


def _explain(case: Case, trial: Trial) -> Explained:
    journal, step = case.journal, case.finding
    assert step
    old, new = journal.targets[step.old], journal.targets[step.new]
    source = case.source_of(new.id)
    if not (isinstance(source, Builds) and source.builds_here) or old.revision == new.revision:
        return _absent("they need a commit that is built here, which `bisect --repo` finds.")
    previous = str(old.revision.commit)
    pieces = hunks.pieces(source.tree.diff(previous, str(new.revision.commit)))
    if not 0 < len(pieces) <= _MOST_HUNKS:
        why = f"the two sides differ in {len(pieces):,}. `bisect --repo` narrows them down."
        return _absent(why)

    def chosen(subset: Subset) -> list[Piece]:
        return [pieces[index] for index in sorted(subset)]

    @cache
    def target(subset: Subset) -> TargetId | None:
        if len(subset) in (0, len(pieces)):
            return new.id if subset else old.id
        commit = source.tree.patched(previous, hunks.patch(chosen(subset)))
        if not commit:
            return None
        return _patched(case, commit, f"{short(previous)}+{len(subset)}-hunks-{commit[:4]}")

    weights, cost = [piece.weight for piece in pieces], case.lab.build_cost
    found = Minimiser(
        trial, target, weights, step.scale, step.estimate, cost=cost, most_subsets=_MOST_BUILDS
    ).smallest()
    if not found:
        return _absent("no set of them was confirmed within the budget.")
    if not found.is_smallest:
        case.tell(Message("not_smallest", terms=("hunks",)))
    part = Explanation(
        hunks=tuple(piece.hunk for piece in chosen(found.subset)),
        hunks_in_all=len(pieces),
        hunks_alone=verdicts.row(journal, found.proof),
    )
    explained = Explained("hunks", part)
    if step.scale.direction > 0:  # Nobody wants a fix undone.
        explained = _with_patch(case, trial, source, chosen(found.subset), part)
    commits = {previous, new.revision.commit, _end_of_the_search(case)} - {None}
    return replace(explained, is_public=all(source.is_upstream(str(one)) for one in commits))


def _with_patch(
    case: Case, trial: Trial, source: Builds, guilty: Sequence[Piece], part: Explanation
) -> Explained:
    """Takes the hunks out of the new end, and offers that patch if it is measured to help."""
    journal, step = case.journal, case.finding
    assert step
    last, commit = step.new, _end_of_the_search(case)
    if commit and commit != journal.targets[last].revision.commit:
        last = journal.at(source.history.describe(commit), step.old)
    end = journal.targets[last].revision
    undoing = source.tree.patched(str(end.commit), hunks.patch(guilty), reverse=True)
    if not undoing:
        why = "those hunks do not come out of the new end cleanly."
        return Explained("hunks", replace(part, absent={"patch": why}))
    undone = _patched(case, undoing, f"{end.label}+undo")
    bar = bars.step_of(step.estimate, step.scale)
    gain = trial.ask(last, undone, step.scale.reversed(), bar, kind="revert")
    if len(gain.contrast.differences):
        part = replace(part, undone=verdicts.row(journal, gain.contrast))
    if gain.answer != "above":
        why = "undoing those hunks on the new end was not measured to help."
        return Explained("hunks", replace(part, absent={"patch": why}))
    patch = source.tree.diff(str(end.commit), undoing).decode(errors="replace")
    return Explained("hunks", replace(part, patch="undo.patch"), patch=patch)


def _end_of_the_search(case: Case) -> str | None:
    journal = case.journal
    if journal.start.claim:
        return journal.start.claim.end
    return journal.targets[journal.finest_plan.groups[0][-1]].revision.commit


def _patched(case: Case, commit: str, label: str) -> TargetId:
    assert case.finding
    revision = Revision("git", commit, label, commit)
    return case.journal.derive(case.finding.old, "hunks", revision=revision)


def _absent(why: str) -> Explained:
    return Explained("hunks", Explanation(absent={"hunks": why}))


HUNKS = Phase("hunks", _explain, COMPARING, explains("hunks"))
