"""One version of a server, outside any job: for a calibration, a recording or a listing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import store
from regbisect.artifacts.sources import choice, versions
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity, Progress
from regbisect.domain.spec import Spec
from regbisect.domain.target import Artifact, Configuration, Target, TargetId
from regbisect.domain.workload import Model, Workload
from regbisect.errors import InputError, LaunchFailed
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.files import logs
from regbisect.jobs.launcher import ServerLauncher
from regbisect.jobs.turns import Turns
from regbisect.servers import profile as profiles


def launcher_for(spec: Spec, progress: Progress) -> ServerLauncher:
    wanted = versions.wanted(spec.sources)
    if len(wanted) > 1 or wanted[0].first != wanted[0].last:
        raise InputError("This starts one version.", "Name only one in --versions.")
    profile = profiles.load(spec.launch.server or profiles.DEFAULT)
    return ServerLauncher(spec, profile, Cache(), progress)


def obtain(
    spec: Spec, launcher: ServerLauncher, draft: Workload, folder: Path, progress: Progress
) -> tuple[Artifact, Target, Workload]:
    wanted = versions.wanted(spec.sources)
    vendor = launcher.probes[0].vendor if launcher.probes else None
    needs = launcher.features([draft])
    source = choice.choose(
        Context(launcher.profile, Cache(), progress, vendor, spec.sources, features=needs)
    )
    (revision,) = source.resolve(source.spelt_out(wanted))
    launcher.check([draft], [revision])
    source.check([revision])
    with Turns(progress.tell).take():
        artifact = source.obtain(revision, None, folder / "obtain.log").artifact
    workload = launcher.equip(draft, lambda: artifact, folder / "model.log")
    return artifact, Target(TargetId(0), revision, draft.configuration), workload


@contextmanager
def serving(spec: Spec, progress: Progress) -> Iterator[str]:
    """Its address. An Ollama has all the user's models, since their client may name any."""
    with launcher_for(spec, progress) as launcher, scratch_folder() as folder:
        (draft,) = launcher.draft([Configuration()], {})
        assert draft.scenario
        owned = [model.name for place in store.user_stores() for model in store.models_in(place)]
        names = dict.fromkeys(
            [*owned, "synthetic", "synthetic-embedding"]
            * (launcher.profile.model_store == "ollama")
        )
        unpinned = replace(draft.scenario.requests[0], body={})
        requests = (unpinned, *(replace(unpinned, model=name) for name in names))
        others = tuple(Model(name, "") for name in names)
        draft = replace(draft, scenario=replace(draft.scenario, requests=requests), others=others)
        artifact, target, workload = obtain(spec, launcher, draft, folder, progress)
        server = launcher.server(
            artifact, target, workload, launcher.profile.tuning() | spec.launch.env
        )
        progress.tell(Activity("start", target.label))
        try:
            with server.serving(log := folder / "server.log") as client:
                yield str(client.base_url)
        except LaunchFailed as error:
            raise LaunchFailed(
                logs.explain(f"{target.label}: {error.cause}", logs.trim(log))
            ) from None
