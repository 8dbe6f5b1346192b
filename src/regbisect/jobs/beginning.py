"""Checks and plans a new job, and only then makes its results folder."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from regbisect import __version__
from regbisect.artifacts.sources import installation, versions
from regbisect.artifacts.sources.catalogue import Catalogue
from regbisect.artifacts.sources.local import Local
from regbisect.artifacts.sources.source import Source
from regbisect.artifacts.sources.versions import AS_INSTALLED
from regbisect.domain.events import Progress
from regbisect.domain.journal import FORMAT, Journal
from regbisect.domain.launch import Stage
from regbisect.domain.messages import Message
from regbisect.domain.records import Diagnosed, Plan, ServerInfo, Start
from regbisect.domain.result import Installation
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration
from regbisect.domain.text import listing
from regbisect.errors import InputError
from regbisect.execute.probes import machine
from regbisect.jobs.cluster import variables
from regbisect.jobs.kit import Kit
from regbisect.jobs.planning import configurations, defaults, nights
from regbisect.jobs.planning.inherit import Inherited
from regbisect.jobs.planning.planner import Planner
from regbisect.jobs.runner import Runner
from regbisect.jobs.steps import live
from regbisect.jobs.storage import folders, journals
from regbisect.jobs.storage.journals import locked
from regbisect.servers import environment, own


def begin(spec: Spec, terminal: Progress, out: Path | None, after: Start | None = None) -> Runner:
    """`after` is the start of the run that a bisection follows."""
    kit = Kit(spec, terminal, is_new=not after)
    folders.check_vacant(out)
    if spec.reads_only_logs:
        return begin_idle(kit, out)
    seen = None if after else _start_from_running_server(kit)
    if kit.spec.launch.live:
        return begin_idle(kit, out, seen)
    kit.take_workers()
    configurations.check(spec.sweep, kit.profile)
    kit.draft(configurations.of(spec))
    kit.check_room()
    kit.spell_out_request()
    caveats = kit.leave_out_unsuited() if spec.sweep.survey else []
    setups = [draft.configuration for draft in kit.drafts]
    if any(setup.names_its_program for setup in setups):
        kit.open_own_sources(setups)
    elif spec.kind == "diagnose" and spec.sources.versions == AS_INSTALLED:
        caveats += kit.open_source_of_fresh_copy()
    else:
        kit.open_source()
    journal = Journal([_start(kit, after)])
    if seen:
        journal.append(seen)
    planner = Planner(kit, journal)
    caveats += planner.plan(setups)
    caveats += planner.ignored()
    caveats += configurations.dropped(spec.sweep)
    caveats += _check_varied_variables(kit.source, setups)
    return _write(kit, out, journal, caveats)


def begin_night(kit: Kit, out: Path | None, past: nights.Past) -> Runner | None:
    """Returns None if the head, the machine and the options are all as they were."""
    configurations.check(kit.spec.sweep, kit.profile)
    setups = configurations.expand(kit.spec.sweep, Path.cwd())
    if len(setups) > 1:
        raise InputError("A history follows one configuration.", "Keep one for each.")
    kit.take_workers()
    kit.draft(setups)
    kit.spell_out_request()
    kit.open_source()
    conditions = machine.conditions(kit.launcher.probes)
    if kit.workers:
        conditions = {"workers": str(kit.machine)}
    tonight = nights.tonight(kit.source, versions.wanted(kit.spec.sources), past, conditions)
    if not tonight:
        return None
    folders.check_vacant(out)
    journal = Journal([_start(kit), tonight.watching])
    Planner(kit, journal).plan_night(tonight.revisions, setups[0])
    return _write(kit, out, journal)


def begin_idle(kit: Kit, out: Path | None, seen: Diagnosed | None = None) -> Runner:
    """Begins a job that launches nothing."""
    kit.source = Local(kit.context)
    journal = Journal([_start(kit), Plan(Stage("versions", "run"), ())])
    if seen:
        journal.append(seen)
    return _write(kit, out, journal)


def begin_from(earlier: Inherited, terminal: Progress, out: Path | None) -> Runner:
    """Begins a job on the two sides of another job's finding."""
    kit = Kit(earlier.spec, terminal)
    folders.check_vacant(out)
    kit.take_workers()
    setups = [side.configuration for side in earlier.sides]
    distinct = {setup.name: setup for setup in setups}
    kit.draft(list(distinct.values()), earlier.workloads)
    kit.open_source()
    start = replace(
        _start(kit),
        claim=earlier.claim,
        inherited=earlier.workloads,
        environment=earlier.environment,
        has_look_alikes=earlier.has_look_alikes,
    )
    journal = Journal([start])
    Planner(kit, journal).plan_sides(setups)
    return _write(kit, out, journal, earlier.caveats)


def _start_from_running_server(kit: Kit) -> Diagnosed | None:
    """The server's settings become the job's. A bare job also begins with a look at it."""
    server = None if kit.spec.launch.command else defaults.server(kit.spec, kit.profile)
    if not server:
        return None
    kit.take_settings_of(server)
    spec = kit.spec
    for remark in defaults.remarks(spec, kit.profile, server):
        kit.teller.tell(remark)
    model = spec.launch.model if spec.launch.live else None
    examination = live.Examination(server, kit.profile, model, kit.context.gpu, kit.teller)
    if spec.launch.live:
        return examination.run()
    if not (defaults.is_bare(spec) and server.url and examination.is_possible()):
        return None
    seen = examination.run()
    examination.tell(seen)
    return seen


def _check_varied_variables(source: Source, setups: Sequence[Configuration]) -> list[Message]:
    varied = {name for setup in setups for name in setup.env}
    if only_built := sorted(filter(source.only_builds_read, varied)):
        raise InputError(
            f"Only a build reads {listing(only_built)}, and each revision is built once.",
            "Build with each value yourself, and compare the two with --versions ./A,./B.",
        )
    unbuilt = sorted(filter(source.is_shaped_by, varied))
    return [Message("env_not_in_build", tuple(unbuilt))] if unbuilt else []


def _write(kit: Kit, out: Path | None, journal: Journal, caveats: Sequence[Message] = ()) -> Runner:
    kit.teller.keep_in(journal)
    for caveat in caveats:
        kit.teller.tell(caveat)
    folder = folders.create(out, kit.spec.kind)
    with locked(folder):
        folders.check_vacant(folder)
        journals.write(folder, journal)
    return Runner(kit, folder)


def _start(kit: Kit, after: Start | None = None) -> Start:
    spec, profile, source = kit.spec, kit.profile, kit.source
    if isinstance(source, Catalogue) and not kit.own_sources:
        spec = replace(spec, sources=replace(spec.sources, source=source.name))
    pins = {name: fact.pin for name, fact in profile.facts.items() if fact.pin}
    return Start(
        format=FORMAT,
        version=__version__,
        started=datetime.now(UTC).isoformat(),
        directory=str(Path.cwd()),
        spec=spec,
        machine=kit.machine,
        builders=kit.builders,
        server=ServerInfo(
            kit.launcher.name,
            profile.protocol,
            profile.model_store,
            profile.usual_port,
            pins,
            profile.setters,
        ),
        source=source.name,
        environment=(after.environment if after else {}) | _tuning(kit),
        fingerprints=kit.fingerprints(),
        installation=_installation(kit),
        earlier=after.earlier if after else None,
        look_back=kit.look_back,
        profile=None if kit.is_built_in else profile.model_dump(mode="json", exclude_unset=True),
    )


def _tuning(kit: Kit) -> dict[str, str]:
    """Returns the user's variables, which every launch gets."""
    if kit.spec.reads_only_logs:
        return {}
    tuning = environment.tuning(kit.profile)
    if kit.spec.kind == "diagnose":
        tuning |= environment.pinned_over(kit.profile)
    for draft in kit.drafts:
        tuning |= environment.tuning(kit.launcher.profile_for(draft.configuration))
    if kit.workers:  # A worker has devices of its own.
        return {name: value for name, value in tuning.items() if not variables.is_device(name)}
    return tuning


def _installation(kit: Kit) -> Installation | None:
    spec, profile, context = kit.spec, kit.profile, kit.context
    if spec.launch.command or spec.reads_only_logs:
        return None
    if spec.kind not in ("investigate", "diagnose") and not own.find(profile):
        return None
    has_cuda_12 = bool(profile.cuda_12 and context.for_older_driver(profile.cuda_12.since))
    found = replace(installation.of(profile), gpu=context.gpu, has_cuda_12=has_cuda_12)
    # A user who measures images, and has no binary, runs the server in a container.
    is_contained = not found.version and kit.source.name == "docker"
    return replace(found, way="docker") if is_contained else found
