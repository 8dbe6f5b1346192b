"""The smallest set of a culprit's hunks that makes its change, and the patch that undoes them."""

from dataclasses import replace
from functools import cache

from regbisect.artifacts.sources.git.builds import Builds
from regbisect.axes import hunks
from regbisect.domain.caveats import Caveat
from regbisect.domain.journal import Explained
from regbisect.domain.result import Explanation
from regbisect.domain.target import Revision, TargetId, short
from regbisect.findings import verdicts
from regbisect.jobs.phases import Phases
from regbisect.search.minimise import Minimiser
from regbisect.search.rounds import Rounds, Trial
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast

_MOST_HUNKS, _MOST_BUILDS = 400, 48


def explain(phases: Phases, rounds: Rounds, step: Contrast, end: str | None) -> Explained:
    journal = phases.journal
    old, new = journal.targets[step.old], journal.targets[step.new]
    source = phases.lab.supply.source(new.revision.source)
    if not (isinstance(source, Builds) and source.builds_here) or old.revision == new.revision:
        return _absent("they need a commit that is built here, which `bisect --repo` finds.")
    previous, culprit = str(old.revision.commit), str(new.revision.commit)
    pieces = hunks.pieces(source.tree.diff(previous, culprit))
    if not 0 < len(pieces) <= _MOST_HUNKS:
        return _absent(
            f"the two sides differ in {len(pieces):,}. `bisect --repo` narrows them down."
        )

    def made(commit: str | None, label: str) -> TargetId | None:
        revision = Revision("git", commit or "", label, commit, is_trial=True)
        return journal.identify(revision, old.configuration) if commit else None

    @cache
    def target(subset: frozenset[int]) -> TargetId:
        if len(subset) in (0, len(pieces)):
            return new.id if subset else old.id
        commit = source.tree.patched(previous, hunks.patch([pieces[at] for at in sorted(subset)]))
        label = f"{short(previous)}+{len(subset)}-hunks-{str(commit)[:4]}"
        return made(commit, label) or phases.lab.impossible(old, label, "those hunks do not apply")

    weights, cost = [piece.weight for piece in pieces], phases.lab.build_cost
    search = Minimiser(
        rounds, target, weights, step.scale, step.estimate, cost=cost, most_subsets=_MOST_BUILDS
    )
    if not (found := search.smallest()):
        return _absent("no set of them was confirmed within the budget.")
    if not found.is_smallest:
        phases.tell(Caveat("not_smallest", terms=("hunks",)))
    chosen = [pieces[at] for at in sorted(found.subset)]
    part = Explanation(
        hunks=tuple(piece.hunk for piece in chosen),
        hunks_in_all=len(pieces),
        hunks_alone=verdicts.row(journal, found.proof),
    )
    if step.scale.direction < 0:  # nobody wants a fix undone
        return Explained("hunks", part)
    last = (
        journal.identify(source.history.describe(end), old.configuration)
        if end and end != culprit
        else new.id
    )
    undoing = source.tree.patched(end or culprit, hunks.patch(chosen), reverse=True)
    if not (undone := made(undoing, f"{journal.targets[last].revision.label}+undo")):
        return Explained(
            "hunks",
            replace(part, absent={"patch": "those hunks do not come out of the new end cleanly."}),
        )
    trial = Trial(rounds, rounds.stage("revert", last, undone), step.scale.reversed(), ALPHA)
    gain = trial.finish(step.estimate / 3)
    row = verdicts.row(journal, gain) if len(gain.differences) else None
    if gain.verdict != "worse":
        return Explained(
            "hunks",
            replace(
                part,
                undone=row,
                absent={"patch": "undoing those hunks on the new end was not measured to help."},
            ),
        )
    patch = source.tree.diff(end or culprit, str(undoing)).decode(errors="replace")
    return Explained("hunks", replace(part, undone=row, patch="undo.patch"), patch=patch)


def _absent(why: str) -> Explained:
    return Explained("hunks", Explanation(absent={"hunks": why}))
