"""`bisect`: verify the ends, and search the history between them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regbisect.domain.launch import Arm
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.progress import Progress
from regbisect.domain.records import Blame, Focus, Line, Plan
from regbisect.domain.settings import Settings
from regbisect.domain.text import code
from regbisect.domain.workload import Workload
from regbisect.journal import OpenJournal
from regbisect.sources.git.builds import Builds
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.bisection import in_order, lead, verify_ends
from regbisect.stats.gauge import Gauge
from regbisect.stats.hunt import Found, Hunt, NotFound, stage_name
from regbisect.stats.rounds import Referee
from regbisect.workflows import status
from regbisect.workflows.lab import JournalledLab
from regbisect.workflows.revert_proof import prove

_OFF_PATH = 1e-3  # the prior of a commit outside --path: unlikely, but evidence can overrule it
_MOST_OF_IT = 0.6  # of a merge's step, which its branch must show to take the blame
_NOT_FOUND = {
    "gradual": "The change from {} to {} is gradual: no single step stands out.",
    "unresolved": "{} and {} differ, but no step between them was confirmed within the budget.",
}


@dataclass
class Bisection:
    settings: Settings
    journal: OpenJournal
    lab: JournalledLab
    referee: Referee
    workload: Workload
    builds: Builds | None
    progress: Progress

    def run(self, plan: Plan) -> None:
        old, new = plan.groups[0]
        ends = self._verify(old, new)
        step = lead(ends, fix=self.settings.find_fix)
        if step is None:
            return
        self.journal.state(Focus(step.gauge.metric.name, step.gauge.request))
        gauge = step.gauge.reversed() if self.settings.find_fix else step.gauge
        hunt = self._hunt(self.journal.of(Line)[0].targets, gauge)
        hunt.launches += in_order(ends)
        start = hunt.line[0]
        size = abs(step.estimate)
        if start != old and not (size := hunt.differs((0, len(hunt.line) - 1), size) or 0):
            base, end = (code(self.lab.label(arm.target)) for arm in (start, old))
            message = (
                f"The change did not show from the merge base {base}, so it may lie on the"
                f" branch to {end}. Search {base}..{end} for the opposite change."
            )
            self.lab.note("other_branch", message)
            return
        for found in list(self._culprits(hunt, size)):
            if self.builds and self.settings.revert_proof and found.is_single:
                prove(found.proof, start, new, self.builds.tree, self.lab, self.referee)

    def _verify(self, old: Arm, new: Arm) -> Assessment:
        def on(primary: tuple[str, ...]) -> Assessment:
            rules, fix = Rules.of(self.settings, primary), self.settings.find_fix
            return verify_ends(
                self.referee, (old, new), rules, fix=fix, expected=self._expected(primary)
            )

        ends = on(self.workload.primary)
        runnable = self.lab.testable(old) and self.lab.testable(new)
        if self.workload.primary == (GPU_ONSET,) and runnable and not ends.overall:
            self.lab.note(
                "gpu_metric_lost",
                f"{GPU_ONSET} could not be measured on these builds, so the search follows ttft."
                " Source builds run on the CPU unless a GPU toolchain is installed.",
            )
            self.journal.state(replace(self.workload, primary=("ttft",)))
            return on(("ttft",))
        return ends

    def _expected(self, primary: tuple[str, ...]) -> float:
        """The size of the step that the preceding run found."""
        earlier = self.journal.start.earlier
        for step in earlier.steps if earlier else ():
            if (step.metric,) == primary and step.target == self.settings.bad:
                return step.size
        return 0

    def _hunt(self, names: Sequence[str], gauge: Gauge) -> Hunt:
        self.journal.state(Line(tuple(names)))
        line = [Arm(name, self.workload.variant.name) for name in names]
        prior = np.ones(len(line))
        if self.builds and self.settings.paths:
            commits = self._commits(line)
            touching = self.builds.history.touching(commits, self.settings.paths)
            prior[[commit not in touching for commit in commits]] = _OFF_PATH
        noun = "commit" if self.builds else "version"
        return Hunt(
            self.referee,
            line,
            gauge,
            prior,
            lambda belief: self.progress.status(
                status.of_search(belief, line, self.lab.label, noun)
            ),
        )

    def _commits(self, line: Sequence[Arm]) -> list[str]:
        """Only the ends of a line can go by a release's name."""
        return [
            self.lab.commit(line[0]),
            *(arm.target for arm in line[1:-1]),
            self.lab.commit(line[-1]),
        ]

    def _culprits(self, hunt: Hunt, size: float) -> Iterator[Found]:
        for found in hunt.steps(
            (0, len(hunt.line) - 1), size, lambda each: self._undone_at(hunt, each)
        ):
            if isinstance(found, NotFound):
                ends = (code(self.lab.label(hunt.line[at].target)) for at in found.span)
                self.lab.note(found.reason, _NOT_FOUND[found.reason].format(*ends))
            elif inside := list(self._within_merge(found)):
                yield from inside
            else:
                self._blame(found, hunt.line[found.gap[0] + 1 : found.gap[1] + 1])
                yield found

    def _blame(self, found: Found, suspects: Sequence[Arm]) -> None:
        proof = found.proof
        for arm in suspects[:50]:
            self.lab.target(arm.target)
        stage = stage_name("confirm", proof.old, proof.new)
        names = tuple(arm.target for arm in suspects)
        self.journal.state(Blame(proof.old.target, names, stage, proof.alpha))

    def _within_merge(self, found: Found) -> Iterator[Found]:
        if not (self.builds and found.is_single):
            return
        history, proof = self.builds.history, found.proof
        previous, merge = self.lab.commit(proof.old), self.lab.commit(proof.new)
        for tip in history.parents(merge):
            base = history.merge_base(previous, tip)
            if base is None or tip in (base, previous):
                continue
            branch = self._hunt(history.line(base, tip), proof.gauge)
            size = branch.differs((0, len(branch.line) - 1), proof.estimate)
            if size and size > _MOST_OF_IT * proof.estimate:
                label = code(self.lab.label(proof.new.target))
                self.lab.note("merged_branch", f"The change came in with the merge {label}.")
                yield from self._culprits(branch, size)

    def _undone_at(self, hunt: Hunt, found: Found) -> int | None:
        if not (self.builds and found.is_single):
            return None
        history, commits = self.builds.history, self._commits(hunt.line)
        previous, step, *later = commits[found.gap[0] :]
        logged = history.reverts_of(step, commits[-1])
        for revert in (logged or history.restoring(previous, step, later))[:1]:
            at = bisect_left(commits, True, key=lambda commit: history.is_ancestor(revert, commit))
            culprit, undoer = (
                code(self.lab.label(each)) for each in (found.proof.new.target, revert)
            )
            self.lab.note(
                "reverted",
                f"{culprit} made this change once, but {undoer} reverted it.",
            )
            return at
        return None
