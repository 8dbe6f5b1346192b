"""Ranks the commits between two sides by what those sides show, with no build."""

from collections.abc import Iterator
from dataclasses import replace

from regbisect.artifacts.sources import upstream
from regbisect.axes.releases import Releases
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, completed
from regbisect.domain.messages import Message
from regbisect.domain.records import Explained, Ranked, Tuned
from regbisect.domain.result import Ranking
from regbisect.domain.settings import Change, changes_in
from regbisect.errors import InputError, MachineError
from regbisect.findings import advice, differences
from regbisect.jobs.job import Job
from regbisect.jobs.lab.journalled import CHEAPEST_BUILD
from regbisect.jobs.steps.explain.functions import explain
from regbisect.jobs.steps.remedies.settings import described
from regbisect.jobs.steps.suspects import clues
from regbisect.jobs.steps.suspects.ranking import ranked
from regbisect.search.budget import BRIEF
from regbisect.servers import tuning
from regbisect.stats.contrast import Contrast

_MOST_NAMED = 4
# The rest of the chance is that the cause is the loss of a commit of the old side.
_ON_THE_LINE = 0.8
_WORTH_A_PROFILE = 16  # Among fewer commits, a ranking saves hardly a build.


def rank(job: Job, change: Contrast) -> None:
    """The ranking is made once, and before any search that it steers."""
    journal = job.journal
    if journal.of(Ranked) or {"builds", "binaries"} & journal.plans.keys():
        return
    context, inside = job.lab.supply.context, advice.insides(journal).get(change.new)
    old, new = (journal.targets[side].revision for side in (change.old, change.new))
    is_in_a_package = inside and old.source == "pypi" and not inside.together
    has_no_range = {old.source, new.source} & {"local", "binaries"}
    if is_in_a_package or has_no_range or not upstream.is_known(context):
        return
    try:
        with job.lab.supply.turns.take():
            history = upstream.of(job.lab.supply.context)
            line = history.line(old.commit or old.name, new.commit or new.name)
            has_branched = history.describe(old.commit or old.name).commit != line[0].commit
            patches = history.patches(line)
    except (InputError, MachineError) as error:
        job.tell(Message("no_history", errors=(error.cause,)))
        return
    if not (commits := line[1:]):
        return
    profile = journal.result(Explained, "functions") or Explained.absent("functions", "")
    suspects = ranked(commits, patches, list(_clues(job, change, profile)))
    if has_branched:
        suspects = [replace(one, chance=round(_ON_THE_LINE * one.chance, 6)) for one in suspects]
    named = [suspect for suspect in suspects if suspect.reasons or suspect.chance == 1]
    first = sorted(named, key=lambda suspect: -suspect.chance)[:_MOST_NAMED]
    unread = len(commits) - len(patches)
    ranking = Ranking(old.name, new.name, len(commits), unread, bool(profile.stacks), has_branched)
    chances = {suspect.target: suspect.chance for suspect in suspects}
    journal.append(Ranked(ranking, tuple(first), chances))


def rank_if_builds_are_slow(job: Job, ends: Contrast, axis: Releases) -> None:
    """A bisection's ends are builds, so it knows by now what one costs."""
    are_slow = axis.is_built_here and job.lab.build_cost() > CHEAPEST_BUILD
    has_begun = "search" in {launch.stage.phase for launch in job.journal.of(Launch)}
    is_slowdown = ends.verdict == "worse"
    if are_slow and is_slowdown and len(axis.names) > _WORTH_A_PROFILE and not has_begun:
        job.record(explain(job, ends, BRIEF))
        rank(job, ends)


def _clues(job: Job, change: Contrast, profile: Explained) -> Iterator[clues.Clue]:
    journal, sides = job.journal, (change.old, change.new)
    yield from clues.in_profiles(profile.stacks, profile.part.on_processor or 0)
    is_server = journal.workload(change.old).scenario is not None
    old, new = (described(job, side, job.lab.help(side) if is_server else "") for side in sides)
    yield clues.in_logs(old.log, new.log)
    yield from clues.in_settings(tuning.changed_defaults(job.profile, old, new), _remedies(journal))
    before, after = completed(change.before.values()), completed(change.after.values())
    if before and after:
        targets = journal.targets[change.old], journal.targets[change.new]
        pair = differences.Sides(*targets, before, after)
        yield from clues.in_counts(what for what, _, _ in differences.observations(pair))
    if (pin := job.profile.pin) and not journal.messages("not_behind_the_pin"):
        yield clues.in_pin(pin.file, pin.server)


def _remedies(journal: Journal) -> dict[str, bool]:
    """Says of each setting that was tried whether it brought the speed back."""
    tuned = journal.result(Tuned) or Tuned("", ())
    helping = [change.name for remedy in tuned.advice for change in changes_in(remedy.settings)]
    return {Change.of(words).name: False for words in tuned.tried} | dict.fromkeys(helping, True)
