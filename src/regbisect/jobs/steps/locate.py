"""The steps that narrow a change down to a revision or to some settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regbisect import axes
from regbisect.artifacts.sources import upstream
from regbisect.artifacts.sources.git.builds import Builds
from regbisect.artifacts.sources.versions import Span
from regbisect.axes.releases import Extent, Releases
from regbisect.domain import settings
from regbisect.domain.events import Confirmed
from regbisect.domain.launch import Stage
from regbisect.domain.messages import Code, Message
from regbisect.domain.records import Blame, Extended, Line, Plan, Ranked, RevertTrial, Searched
from regbisect.domain.target import TargetId
from regbisect.errors import Changed, InputError, MachineError
from regbisect.findings import advice, verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.steps import compare
from regbisect.search import bisection
from regbisect.search.axis import Axis
from regbisect.search.budget import FRUGAL_SEARCH, SEARCHING
from regbisect.search.line import Step
from regbisect.search.minimise import Minimiser
from regbisect.search.trial import Trial
from regbisect.stats.agreement import contrast_among
from regbisect.stats.assess import ALPHA
from regbisect.stats.bars import half_of
from regbisect.stats.contrast import Contrast
from regbisect.stats.subsets import Subset

# Each source of commits has the phase of its ends, that of its search, and a word for equal ends.
_FINER: dict[str, tuple[str, str, Code]] = {
    "binaries": ("binaries", "among binaries", "not_in_binaries"),
    "git": ("builds", "commits", "not_in_builds"),
}


@dataclass(frozen=True)
class Search:
    """A change between two ends, and the steps along an axis that make it."""

    ends: Contrast
    axis: Releases
    steps: Sequence[Step]
    finding: Contrast | None = None  # Later phases explain the step that this proves.

    @property
    def narrowest(self) -> Contrast:
        return self.finding or self.ends


def axis_along(job: Job, names: Sequence[str], like: TargetId) -> Releases:
    source = job.source_of(like)
    return axes.of(source.name)(names, source, like, job.spec.search, job.journal, job.tell)


def releases_along(job: Job, names: Sequence[str], like: TargetId) -> Releases:
    """The names count as releases even where a repository's tags are built for them."""
    return Releases(names, job.source_of(like), like, job.spec.search, job.journal, job.tell)


def releases_from(job: Job, old: TargetId) -> tuple[str, ...]:
    """An investigation may start later than it had planned."""
    names = job.journal.releases
    return names[names.index(job.journal.targets[old].revision.name) :]


def planned_axis(job: Job, plan: Plan) -> Releases | None:
    """Two configurations of one version have no axis between them."""
    line = job.journal.lines.get("search")
    return axis_along(job, line.revisions, plan.stage.between[0]) if line else None


def change_between_ends(
    job: Job, plan: Plan, axis: Axis | None, phase: str, following: Contrast | None = None
) -> Contrast | None:
    """Checks the ends, while idle builders start on the middle of the axis."""
    lab, ends = job.lab, plan.stage.between
    lab.expect(ends)
    if axis and lab.builders > len(ends):
        axis.order_ahead(lab, np.append(0, axis.prior()[1:]), lab.builders - len(ends))
    return compare.check_ends(job, job.trial(phase, SEARCHING), plan, following)


def revisions(job: Job, plan: Plan, ends: Contrast, axis: Releases, phase: str) -> Search:
    return Search(ends, axis, Bisection(job, job.trial(phase, SEARCHING), plan, ends).run(axis))


def release(job: Job, ends: Contrast) -> Search:
    """Finds the releases that made the change. Later phases explain the earliest large step."""
    job.ask("release", ends.launches)
    journal = job.journal
    if any(target.revision.is_bare_commit for target in journal.planned):
        axis = axis_along(job, journal.lines["search"].revisions, ends.old)
    else:
        axis = releases_along(job, releases_from(job, ends.old), ends.old)
    budget = FRUGAL_SEARCH if journal.is_frugal and not axis.is_built_here else SEARCHING
    bisecting = Bisection(job, job.reusing(job.trial("search", budget)), journal.plan, ends)
    if len(axis.names) > 2 or axis.is_built_here:
        steps = bisecting.run(axis)
    else:
        steps = [Step(axis, (0, 1), ends.launches[0].stage, ends)]
        blame = bisecting.blame(steps[0])
        journal.append_once(blame)
        job.record(verdicts.searched(journal, "search", [blame]))
    job.answer("release")
    largest = max((step.proof.estimate for step in steps), default=0)
    large = [step for step in steps if step.proof.estimate >= advice.LARGE * largest]
    first = min(large, key=lambda step: step.gap, default=None)
    return Search(ends, axis, steps, first.proof if first else None)


def commit(job: Job, release: Search) -> Search | None:
    """Goes on among published binaries, and then builds the user's clone within their gap."""
    if release.axis.is_built_here or not job.spec.search.builds:
        return None
    published = _among_binaries(job, release) if _has_binaries(job, release) else None
    if published and all(step.is_single for step in published.steps):
        return published
    built = _among_builds(job, published or release) if job.spec.sources.repo else None
    return built or published


def _among_binaries(job: Job, release: Search) -> Search | None:
    """The user did not ask for these downloads, so their failure costs only this search."""
    try:
        return _finer(job, release, _commits_within(job, release, "binaries"))
    except Changed:
        raise
    except (InputError, MachineError) as error:
        job.tell(Message("no_binaries", errors=(f"{error.cause} {error.next_step}",)))
        return None


def _among_builds(job: Job, coarser: Search) -> Search | None:
    try:
        extent = _commits_within(job, coarser, "git")
    except (InputError, MachineError) as error:
        job.tell(Message("no_commit", errors=(f"{error.cause} {error.next_step}",)))
        return None
    return _finer(job, coarser, extent)


def _has_binaries(job: Job, release: Search) -> bool:
    """Releases that are numbered as builds have no others between them."""
    profile, supply = job.profile, job.lab.supply
    if not (profile.publishes_commits and upstream.is_known(supply.context)):
        return False
    if release.axis.source.name in ("release", "binaries", "local", "git"):
        return False
    builds = supply.source("git") if job.spec.sources.repo else None
    installs_wheels = isinstance(builds, Builds) and not builds.builds_here
    lacks_history = job.journal.messages("no_history") and not job.journal.of(Ranked)
    return not (installs_wheels or lacks_history or job.spec.launch.cluster)


def _finer(job: Job, coarser: Search, extent: Extent) -> Search | None:
    """Searches the commits within a finding. Their ends must differ as its sides do."""
    journal, change = job.journal, coarser.narrowest
    ends_phase, search_phase, not_shown = _FINER[extent.revisions[0].source]
    for caveat in extent.caveats:
        job.tell(caveat)
    first, *_, last = (journal.at(revision, change.old) for revision in extent.revisions)
    plan = Plan(Stage(ends_phase, "ends", (first, last)), ((first, last),))
    journal.append_once(plan)
    axis = axis_along(job, extent.names, first)
    ends = change_between_ends(job, plan, axis, ends_phase, following=change)
    if not ends:
        labels = tuple(journal.targets[side].revision.label for side in (change.old, change.new))
        measured = contrast_among(first, last, change.scale, ALPHA, journal.launches_in(plan.stage))
        is_ruled_out = half_of(change.estimate).answer(measured) == "below"
        job.tell(Message(not_shown if is_ruled_out else "ends_unsure", labels, terms=(ends_phase,)))
        return None
    search = revisions(job, plan, ends, axis, search_phase)
    largest = max(search.steps, key=lambda step: step.proof.estimate, default=None)
    return replace(search, finding=largest.proof) if largest else None


def _commits_within(job: Job, coarser: Search, name: str) -> Extent:
    source, change = job.lab.supply.source(name), coarser.narrowest
    old, new = (job.journal.targets[side].revision for side in (change.old, change.new))
    first, last = source.resolve((Span(old.name, old.name), Span(new.name, new.name)))
    # The commits go by their SHAs, since the releases go by the tags' names.
    span = Span(str(first.commit), str(last.commit))
    extent = axes.of(name).extent(source, (span,), job.spec.search)
    source.check([] if job.spec.launch.cluster else [extent.revisions[0], extent.revisions[-1]])
    return extent


@dataclass(frozen=True)
class Bisection:
    """A revert proof is part of the search, since one that fails sends the search on."""

    job: Job
    trial: Trial
    plan: Plan
    ends: Contrast

    def run(self, axis: Axis) -> list[Step]:
        journal, ends = self.job.journal, self.ends
        guests = [journal.targets[guest].revision.name for guest in self.plan.guests]
        course = bisection.Course(
            found=self._announce,
            revert_helps=self._prove,
            probes=self.job.spec.search.revert_proof,
            thorough=bool(journal.of(Extended)),
            guests=[axis.names.index(name) for name in guests if name in axis.names],
        )
        old_label = journal.targets[ends.old].revision.label
        steps = bisection.bisect(self.trial, axis, ends, course, old_label)
        blames = [self.blame(step) for step in steps]
        self.job.record(verdicts.searched(journal, self.trial.phase, blames))
        self.job.record(verdicts.proved(journal, "proof"))
        return steps

    def blame(self, step: Step) -> Blame:
        journal, names = self.job.journal, tuple(step.axis.names)
        if all(line.revisions != names for line in journal.of(Line)):
            journal.append(Line(self.trial.phase, names))
        suspects = tuple(map(step.axis.target, step.suspects))
        return _blame(step.stage, suspects, step.proof, self.plan)

    def _announce(self, step: Step) -> None:
        journal, blame = self.job.journal, self.blame(step)
        if journal.append_once(blame):
            (culprit,) = verdicts.searched(journal, self.trial.phase, [blame]).culprits
            self.job.tell(Confirmed(journal.targets[step.proof.new], culprit))

    def _prove(self, step: Step) -> bool | None:
        job, journal, ends = self.job, self.job.journal, self.ends
        if not (job.spec.search.revert_proof and step.axis.is_built_here):
            return None
        culprit = step.gap[1]
        reverted = step.axis.without(culprit, ends.new)
        if not reverted:
            labels = step.axis.label(culprit), journal.targets[ends.new].revision.label
            job.tell(Message("revert_conflict", labels, about=step.axis.names[culprit]))
            return None
        trial = replace(self.trial, phase="proof")
        stage = trial.stage("revert", ends.new, reverted, ends.old)
        journal.append_once(RevertTrial(stage, self.blame(step)))
        return bisection.revert_helps(trial, stage, step.proof, job.rules(ends.new))


def guilty_settings(job: Job, plan: Plan, ends: Contrast) -> Searched:
    journal, trial = job.journal, job.trial("search", SEARCHING)
    old, new = journal.targets[ends.old], journal.targets[ends.new]
    changes = settings.differences(old.configuration, new.configuration)
    scale = bisection.followed(ends)

    def target(subset: Subset) -> TargetId:
        if len(subset) == len(changes):
            return new.id
        return journal.varied(old.id, [changes[index] for index in sorted(subset)])

    found = Minimiser(trial, target, [1] * len(changes), scale, abs(ends.estimate)).smallest()
    if not found:
        job.tell(Message("no_subset", terms=("settings",)))
        return verdicts.searched(journal, trial.phase, [])
    if not found.is_smallest:
        job.tell(Message("not_smallest", terms=("settings",)))
    guilty = tuple(word for index in sorted(found.subset) for word in changes[index].words)
    blame = replace(_blame(found.stage, (found.proof.new,), found.proof, plan), settings=guilty)
    journal.append_once(blame)
    return verdicts.searched(journal, trial.phase, [blame])


def _blame(stage: Stage, suspects: tuple[TargetId, ...], proof: Contrast, ends: Plan) -> Blame:
    metric, request, batch = proof.scale.metric.name, proof.scale.request, proof.scale.batch
    blame = Blame(stage, suspects, metric, request, proof.alpha, batch, ends.stage.phase)
    is_borrowed = stage == ends.stage
    return replace(blame, sides=(proof.old, proof.new)) if is_borrowed else blame
