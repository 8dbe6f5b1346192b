"""Follows a slowdown into the stock builds of a server that the job's own one pins."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from regbisect.artifacts.sources import upstream, versions
from regbisect.artifacts.sources.source import Context
from regbisect.artifacts.sources.versions import Span
from regbisect.axes.releases import Pinned
from regbisect.domain import settings
from regbisect.domain.launch import Launch, completed
from regbisect.domain.messages import Message
from regbisect.domain.result import Inside
from regbisect.domain.spec import SourceSpec
from regbisect.domain.target import Configuration, Revision, Target, TargetId
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.findings import setups, verdicts
from regbisect.jobs.job import Job
from regbisect.jobs.lab.bench import LocalBench
from regbisect.search.line import LineSearch
from regbisect.search.trial import Trial
from regbisect.servers import profile as profiles
from regbisect.servers.profile import PinSpec
from regbisect.stats import bars
from regbisect.stats.belief import Gap
from regbisect.stats.contrast import Contrast


class Move(NamedTuple):
    server: str
    old: str
    new: str


def moved(job: Job, step: Contrast) -> Move | None:
    """Returns the pinned builds around the step, if they differ and the job may try them."""
    pin, context, spec = job.profile.pin, job.lab.supply.context, job.spec
    launches_here = not (spec.launch.cluster or spec.launch.command)
    if not (pin and spec.search.builds and launches_here and upstream.is_known(context)):
        return None
    sides = [job.journal.targets[side].revision for side in (step.old, step.new)]
    if not all(_may_have(pin, side) for side in sides):
        return None
    try:
        history = upstream.of(job.lab.supply.context)
        pinned = [history.read(side.commit or side.name, pin.file) for side in sides]
    except (InputError, MachineError) as error:
        job.tell(Message("no_history", errors=(error.cause,)))
        return None
    old, new = (versions.plain(text.strip()) for text in pinned)
    are_builds = versions.is_build(old) and versions.is_build(new)
    return Move(pin.server, old, new) if are_builds and int(old) < int(new) else None


def _may_have(pin: PinSpec, side: Revision) -> bool:
    if side.commit or side.source == "local":
        return bool(side.commit)
    return versions.order(side.name) >= versions.order(pin.since)


def follow(job: Job, trial: Trial, step: Contrast, move: Move) -> Inside | None:
    """Raises if the stock builds cannot do the work. Returns None if they do it without a step."""
    server, named = move.server, SourceSpec(versions=f"{move.old}..{move.new}")
    context = replace(
        job.lab.supply.context, profile=profiles.load(server), spec=named, repository=None
    )
    axis = _stock_builds(job, step, context, Span(move.old, move.new))
    search = LineSearch(trial, axis, step.scale)
    rise = search.most_of(step.estimate)
    if not rise and search.trail.find_broken((0, len(axis.names) - 1), step.scale):
        raise Untestable("its stock builds did not run this work")
    is_alike = _device(search.trail.launches) == _device(step.launches)
    if not is_alike:
        job.tell(Message("pin_elsewhere", (server,)))
    if not rise:
        is_cleared = is_alike and _is_ruled_out(search, step)
        job.tell(Message("not_behind_the_pin" if is_cleared else "unsure_of_the_pin", tuple(move)))
        return None
    inside = replace(located(job, server, search, rise), is_stock=True)
    return _with_commit(inside, context) if inside.comparison else inside


def located(job: Job, name: str, search: LineSearch, rise: tuple[Gap, float]) -> Inside:
    """Narrows a rise within a dependency down. Without a confirmed step, only a range is known."""
    step = search.locate(*rise)
    first, last = (search.axis.names[position] for position in (step.gap if step else rise[0]))
    if not step:
        return Inside(name, None, first, last)
    row = verdicts.row(job.journal, step.proof)
    return Inside(name, last if step.is_single else None, first, last, row)


def _stock_builds(job: Job, step: Contrast, context: Context, builds: Span) -> Pinned:
    journal, server = job.journal, context.profile.name
    source = job.lab.supply.open("release", server, context)
    revisions = {revision.name: revision for revision in source.resolve((builds,))}
    source.check_search(list(revisions))
    configuration = _as_launched(job, step, context.profile)
    assert isinstance(job.lab.bench, LocalBench)
    equipped = job.lab.bench.equip(configuration, journal.workload(step.new))
    workload = journal.identify_workload(replace(equipped, configuration=Configuration()))

    def target(name: str) -> TargetId:
        stock = Target(TargetId(0), revisions[name], configuration, {}, 0, server, workload, "pins")
        return journal.identify(stock)

    return Pinned(list(revisions), target, False, "build")


def _as_launched(job: Job, step: Contrast, pinned: profiles.Profile) -> Configuration:
    """Takes what both sides' logs agree on. What differs may be the pinned server's own doing."""
    own = job.journal.targets[step.new]
    before, after = (
        setups.setup(own, completed(side.values())).facts for side in (step.before, step.after)
    )
    shared = dict(before.items() & after.items())
    restoring = [
        setter.restoring(fact, shared) for fact, setter in pinned.setters.items() if fact in shared
    ]
    stock = replace(
        own.configuration,
        name=f"server={pinned.name}",
        server=pinned.name,
        flags=(),
        unset=tuple(settings.by_flag(job.spec.launch.server_args)),
    )
    return settings.applied(stock, [settings.Change.of(words) for words in restoring if words])


def _device(launches: Iterable[Launch]) -> set[tuple[str, bool]]:
    """An archive may lack the backend that the user's server has."""
    logged = (outcome.facts for outcome in completed(launches))
    return {(facts.get("backend", "CPU"), "layers on the GPU" in facts) for facts in logged}


def _is_ruled_out(search: LineSearch, step: Contrast) -> bool:
    old, new = search.trail.targets((0, len(search.axis.names) - 1))
    ruling = search.trial.ask(old, new, step.scale, bars.half_of(step.estimate), kind="ends")
    return ruling.answer == "below"


def _with_commit(inside: Inside, context: Context) -> Inside:
    """A build that follows a gap holds several commits, and gets no subject."""
    with suppress(InputError, MachineError):
        base, *commits = upstream.Api(context).line(inside.previous, inside.last)
        if inside.target and len(commits) == 1:
            return replace(inside, subject=commits[0].subject, url=commits[0].url)
        page = str(commits[-1].url).partition("/commit/")[0]
        between = f"{base.commit}...{commits[-1].commit}"
        return replace(inside, url=f"{page}/compare/{between}")
    return inside
