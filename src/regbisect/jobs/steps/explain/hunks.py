"""The smallest set of a culprit's hunks that makes its change, and the patch that undoes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from unidiff.patch import PatchSet

from regbisect.artifacts.sources.git.builds import Builds
from regbisect.domain.code import INERT_WEIGHT, is_inert
from regbisect.domain.messages import Message
from regbisect.domain.records import Explained
from regbisect.domain.result import Explanation, Hunk
from regbisect.domain.target import Revision, TargetId, short
from regbisect.findings import verdicts
from regbisect.jobs.job import Job
from regbisect.search.budget import COMPARING
from regbisect.search.minimise import Minimiser
from regbisect.search.trial import Trial
from regbisect.stats import bars
from regbisect.stats.contrast import Contrast
from regbisect.stats.subsets import Subset

_LONGEST = 60  # A report shows this many lines of a hunk.
_MOST_HUNKS, _MOST_BUILDS = 400, 48


@dataclass(frozen=True)
class Piece:
    """A piece's texts hold one character for each byte, so that any file survives."""

    header: str
    body: str
    file: str
    line: int

    @property
    def weight(self) -> float:
        return INERT_WEIGHT if is_inert(self.file) else 1

    @property
    def hunk(self) -> Hunk:
        lines = (self.body or self.header).encode("latin-1").decode(errors="replace").splitlines()
        if len(lines) > _LONGEST:
            lines[_LONGEST:] = [f"… and {len(lines) - _LONGEST} more lines"]
        return Hunk(self.file, self.line, "\n".join(lines))


def pieces_of(diff: bytes) -> list[Piece]:
    found = []
    for text in re.split(r"(?m)^(?=diff --git )", diff.decode("latin-1"))[1:]:
        header, *bodies = re.split(r"(?m)^(?=@@ )", text)
        file = PatchSet(text.partition("GIT binary patch")[0])[0]
        name = file.path.encode("latin-1").decode(errors="replace")
        if not bodies:  # A binary file, an empty file and a change of mode have no hunks.
            found.append(Piece(text, "", name, 1))
        for hunk, body in zip(file, bodies, strict=False):
            context = next(at for at, line in enumerate(hunk) if not line.is_context)
            found.append(Piece(header, body, name, max(1, hunk.target_start + context)))
    return found


def patch_of(chosen: Sequence[Piece]) -> bytes:
    texts = []
    for header, of_file in groupby(chosen, key=lambda piece: piece.header):
        texts += [header, *(piece.body for piece in of_file)]
    return "".join(texts).encode("latin-1")


def explain(job: Job, step: Contrast) -> Explained:
    journal, trial = job.journal, job.trial("hunks", COMPARING)
    old, new = journal.targets[step.old], journal.targets[step.new]
    source = job.source_of(new.id)
    if not (isinstance(source, Builds) and source.builds_here) or old.revision == new.revision:
        return Explained.absent(
            "hunks", "they need a commit that is built here, which `bisect --repo` finds."
        )
    previous = str(old.revision.commit)
    pieces = pieces_of(source.tree.diff(previous, str(new.revision.commit)))
    if not 0 < len(pieces) <= _MOST_HUNKS:
        why = f"the two sides differ in {len(pieces):,}. `bisect --repo` narrows them down."
        return Explained.absent("hunks", why)

    def chosen(subset: Subset) -> list[Piece]:
        return [pieces[index] for index in sorted(subset)]

    @cache
    def target(subset: Subset) -> TargetId | None:
        if len(subset) in (0, len(pieces)):
            return new.id if subset else old.id
        commit = source.tree.patched(previous, patch_of(chosen(subset)))
        if not commit:
            return None
        label = f"{short(previous)}+{len(subset)}-hunks-{commit[:4]}"
        return _patched(job, step.old, commit, label)

    weights, cost = [piece.weight for piece in pieces], job.lab.build_cost
    found = Minimiser(
        trial, target, weights, step.scale, step.estimate, cost=cost, most_subsets=_MOST_BUILDS
    ).smallest()
    if not found:
        return Explained.absent("hunks", "no set of them was confirmed within the budget.")
    if not found.is_smallest:
        job.tell(Message("not_smallest", terms=("hunks",)))
    part = Explanation(
        hunks=tuple(piece.hunk for piece in chosen(found.subset)),
        hunks_in_all=len(pieces),
        hunks_alone=verdicts.row(journal, found.proof),
    )
    explained = Explained("hunks", part)
    if step.scale.direction > 0:  # Nobody wants a fix undone.
        explained = _with_patch(job, trial, step, source, chosen(found.subset), part)
    commits = {previous, new.revision.commit, _end_of_the_search(job)} - {None}
    return replace(explained, is_public=all(source.is_upstream(str(one)) for one in commits))


def _with_patch(
    job: Job,
    trial: Trial,
    step: Contrast,
    source: Builds,
    guilty: Sequence[Piece],
    part: Explanation,
) -> Explained:
    """Takes the hunks out of the new end, and offers that patch if it is measured to help."""
    journal = job.journal
    last, commit = step.new, _end_of_the_search(job)
    if commit and commit != journal.targets[last].revision.commit:
        last = journal.at(source.history.describe(commit), step.old)
    end = journal.targets[last].revision
    undoing = source.tree.patched(str(end.commit), patch_of(guilty), reverse=True)
    if not undoing:
        why = "those hunks do not come out of the new end cleanly."
        return Explained("hunks", replace(part, absent={"patch": why}))
    undone = _patched(job, step.old, undoing, f"{end.label}+undo")
    bar = bars.step_of(step.estimate, step.scale)
    gain = trial.ask(last, undone, step.scale.reversed(), bar, kind="revert")
    if len(gain.contrast.differences):
        part = replace(part, undone=verdicts.row(journal, gain.contrast))
    if gain.answer != "above":
        why = "undoing those hunks on the new end was not measured to help."
        return Explained("hunks", replace(part, absent={"patch": why}))
    patch = source.tree.diff(str(end.commit), undoing).decode(errors="replace")
    return Explained("hunks", replace(part, patch="undo.patch"), patch=patch)


def _end_of_the_search(job: Job) -> str | None:
    journal = job.journal
    if journal.start.claim:
        return journal.start.claim.end
    return journal.targets[journal.finest_plan.groups[0][-1]].revision.commit


def _patched(job: Job, like: TargetId, commit: str, label: str) -> TargetId:
    revision = Revision("git", commit, label, commit)
    return job.journal.derive(like, "hunks", revision=revision)
