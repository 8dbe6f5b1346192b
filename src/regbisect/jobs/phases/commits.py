"""Goes on from a release to its commit, on builds of the user's clone."""

from regbisect.artifacts.sources.versions import Span
from regbisect.axes.commits import Commits
from regbisect.axes.releases import Extent
from regbisect.domain.journal import Plan
from regbisect.domain.messages import Message
from regbisect.domain.target import Revision
from regbisect.errors import InputError, MachineError
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.jobs.phases.search import Bisection, axis_along, open_search
from regbisect.search.budget import SEARCHING
from regbisect.search.trial import Trial


def _builds(case: Case, trial: Trial) -> None:
    """The builds of the two releases must differ as the releases do."""
    assert case.search
    journal, change = case.journal, case.finding or case.search.ends
    old, new = journal.targets[change.old].revision, journal.targets[change.new].revision
    try:
        extent = _extent(case, old, new)
    except (InputError, MachineError) as error:
        case.tell(Message("no_commit", errors=(f"{error.cause} {error.next_step}",)))
        return
    for caveat in extent.caveats:
        case.tell(caveat)
    first, *_, last = (journal.at(revision, change.old) for revision in extent.revisions)
    plan = Plan(trial.stage("ends", first, last), ((first, last),))
    journal.append_once(plan)
    axis = axis_along(case, extent.names, first)
    case.commit_search = open_search(case, trial, plan, axis, following=change)
    if not case.commit_search:
        case.tell(Message("not_in_builds", (old.label, new.label)))


def _extent(case: Case, old: Revision, new: Revision) -> Extent:
    builds = case.lab.supply.source("git")
    first, last = builds.resolve((Span(old.name, old.name), Span(new.name, new.name)))
    # The builds go by their SHAs, since the releases go by the tags' names.
    span = Span(str(first.commit), str(last.commit))
    extent = Commits.extent(builds, (span,), case.spec.search)
    builds.check([] if case.spec.launch.cluster else [extent.revisions[0], extent.revisions[-1]])
    return extent


def _commits(case: Case, trial: Trial) -> None:
    search = case.commit_search
    assert search
    Bisection(case, trial, case.journal.plans["builds"], search).run()
    if search.steps:
        search.step = max(search.steps, key=lambda step: step.proof.estimate)
        case.finding = search.step.proof


def _has_clone(case: Case) -> bool:
    """A search whose ends were commits has found its commit already."""
    axis = case.search.axis if case.search else None
    return axis is not None and not axis.is_built_here and bool(case.spec.sources.repo)


BUILDS = Phase("builds", _builds, SEARCHING, _has_clone)
COMMITS = Phase("commits", _commits, SEARCHING, lambda case: case.commit_search is not None)
