"""The phases that narrow a change down to a revision or to some settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regbisect import axes
from regbisect.axes.releases import Releases
from regbisect.axes.settings import varied
from regbisect.domain import settings
from regbisect.domain.events import Confirmed
from regbisect.domain.journal import Blame, Extended, Line, Plan, RevertTrial, Searched
from regbisect.domain.messages import Message
from regbisect.domain.target import TargetId
from regbisect.findings import advice, verdicts
from regbisect.jobs.phases import answers
from regbisect.jobs.phases.compare import check_ends
from regbisect.jobs.phases.phase import Case, Phase, Search
from regbisect.search import bisection, proof
from regbisect.search.axis import Axis
from regbisect.search.budget import SEARCHING
from regbisect.search.line import Step
from regbisect.search.minimise import Minimiser
from regbisect.search.trial import Trial
from regbisect.stats.assess import Rules
from regbisect.stats.contrast import Contrast
from regbisect.stats.subsets import Subset


def axis_along(case: Case, names: Sequence[str], like: TargetId) -> Axis:
    source = case.source_of(like)
    return axes.of(source.name)(names, source, like, case.spec.search, case.journal, case.tell)


def releases_along(case: Case, names: Sequence[str], like: TargetId) -> Releases:
    """They are releases even where a repository's tags are built for them."""
    return Releases(names, case.source_of(like), like, case.spec.search, case.journal, case.tell)


def releases_from(case: Case, old: TargetId) -> tuple[str, ...]:
    """An investigation may start later than it had planned."""
    names = case.journal.lines["search"].revisions
    return names[names.index(case.journal.targets[old].revision.name) :]


def axis_of_the_ends(case: Case, old: TargetId) -> Axis:
    """An investigation goes along releases, unless an end is a commit that is no release."""
    journal = case.journal
    if case.spec.kind == "bisect" or any(
        target.revision.is_bare_commit for target in journal.planned
    ):
        return axis_along(case, journal.lines["search"].revisions, old)
    return releases_along(case, releases_from(case, old), old)


def open_search(
    case: Case, trial: Trial, plan: Plan, axis: Axis | None, following: Contrast | None = None
) -> Search | None:
    """Checks the ends, while idle builders start on the middle of the axis."""
    lab, ends = case.lab, plan.stage.between
    lab.expect(ends)
    if axis and lab.builders > len(ends):
        axis.order_ahead(lab, np.append(0, axis.prior()[1:]), lab.builders - len(ends))
    change = check_ends(case, trial, plan, following)
    return Search(change, axis) if change else None


@dataclass(frozen=True)
class Bisection:
    """A revert proof is part of the search, since one that fails sends the search on."""

    case: Case
    trial: Trial
    plan: Plan
    search: Search

    def run(self) -> None:
        journal, ends = self.case.journal, self.search.ends
        assert self.search.axis
        course = bisection.Course(
            found=self._announce,
            revert_helps=self._prove,
            probes=self.case.spec.search.revert_proof,
            thorough=bool(journal.of(Extended)),
        )
        old_label = journal.targets[ends.old].revision.label
        self.search.steps = bisection.bisect(self.trial, self.search.axis, ends, course, old_label)
        blames = [self.blame(step) for step in self.search.steps]
        self.case.record(verdicts.searched(journal, self.trial.phase, blames))
        self.case.record(verdicts.proved(journal, "proof"))

    def blame(self, step: Step) -> Blame:
        journal, scale = self.case.journal, step.proof.scale
        names = tuple(step.axis.names)
        if all(line.revisions != names for line in journal.of(Line)):
            journal.append(Line(self.trial.phase, names))
        return Blame(
            step.stage,
            tuple(map(step.axis.target, step.suspects)),
            scale.metric.name,
            scale.request,
            step.proof.alpha,
            scale.batch,
            self.plan.stage.phase,
        )

    def _announce(self, step: Step) -> None:
        journal, blame = self.case.journal, self.blame(step)
        if journal.append_once(blame):
            (culprit,) = verdicts.searched(journal, self.trial.phase, [blame]).culprits
            self.case.tell(Confirmed(journal.targets[step.proof.new], culprit))

    def _prove(self, step: Step) -> bool | None:
        case, journal, ends = self.case, self.case.journal, self.search.ends
        if not (case.spec.search.revert_proof and step.axis.is_built_here):
            return None
        culprit = step.gap[1]
        reverted = step.axis.without(culprit, ends.new)
        if not reverted:
            labels = step.axis.label(culprit), journal.targets[ends.new].revision.label
            case.tell(Message("revert_conflict", labels, about=step.axis.names[culprit]))
            return None
        trial = replace(self.trial, phase="proof")
        stage = trial.stage("revert", ends.new, reverted, ends.old)
        journal.append_once(RevertTrial(stage, self.blame(step)))
        rules = Rules.of(case.spec.verdicts, journal.workload(ends.new))
        return proof.revert_helps(trial, stage, step.proof, rules)


def _followed_plan(case: Case) -> Plan:
    """Other answers come before any change in speed."""
    return case.journal.plans["answers"] if answers.differ(case) else case.journal.plan


def _ends(case: Case, trial: Trial) -> None:
    plan, line = _followed_plan(case), case.journal.lines.get("search")
    axis = axis_along(case, line.revisions, plan.stage.between[0]) if line else None
    case.search = open_search(case, trial, plan, axis)


def _revisions(case: Case, trial: Trial) -> None:
    assert case.search
    Bisection(case, trial, _followed_plan(case), case.search).run()


def _releases(case: Case, trial: Trial) -> None:
    """The earliest of the large steps is the one to follow."""
    journal, search = case.journal, case.search
    assert search
    ends = search.ends
    search.axis = axis_of_the_ends(case, ends.old)
    bisecting = Bisection(case, trial, journal.plan, search)
    if len(search.axis.names) > 2 or search.axis.is_built_here:
        bisecting.run()
    else:
        search.steps = [Step(search.axis, (0, 1), ends.launches[0].stage, ends)]
        blame = replace(bisecting.blame(search.steps[0]), sides=(ends.old, ends.new))
        journal.append_once(blame)
        case.record(verdicts.searched(journal, trial.phase, [blame]))
    largest = max((step.proof.estimate for step in search.steps), default=0)
    large = [step for step in search.steps if step.proof.estimate >= advice.LARGE * largest]
    if large:
        search.step = min(large, key=lambda step: step.gap)
        case.finding = search.step.proof


def _settings(case: Case, trial: Trial) -> Searched:
    assert case.search
    journal, ends = case.journal, case.search.ends
    old, new = journal.targets[ends.old], journal.targets[ends.new]
    changes = settings.differences(old.configuration, new.configuration)
    scale = bisection.followed(ends)

    def target(subset: Subset) -> TargetId:
        if len(subset) == len(changes):
            return new.id
        return varied(journal, old.id, [changes[index] for index in sorted(subset)])

    found = Minimiser(trial, target, [1] * len(changes), scale, abs(ends.estimate)).smallest()
    if not found:
        case.tell(Message("no_subset", terms=("settings",)))
        return verdicts.searched(journal, trial.phase, [])
    if not found.is_smallest:
        case.tell(Message("not_smallest", terms=("settings",)))
    blame = Blame(
        found.stage,
        (found.proof.new,),
        scale.metric.name,
        scale.request,
        found.proof.alpha,
        scale.batch,
        _followed_plan(case).stage.phase,
        settings=tuple(word for index in sorted(found.subset) for word in changes[index].words),
    )
    journal.append_once(blame)
    return verdicts.searched(journal, trial.phase, [blame])


def has_slowdown(case: Case) -> bool:
    return case.search is not None


def _has_axis(case: Case) -> bool:
    return case.search is not None and case.search.axis is not None


def _has_two_configurations(case: Case) -> bool:
    return case.search is not None and case.search.axis is None


ENDS = Phase("ends", _ends, SEARCHING)
REVISIONS = Phase("search", _revisions, SEARCHING, _has_axis)
SETTINGS = Phase("search", _settings, SEARCHING, _has_two_configurations)
RELEASES = Phase("search", _releases, SEARCHING, has_slowdown, "release", (12, 40), "release")
