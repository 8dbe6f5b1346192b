"""One version of a server, outside any job: for a calibration, a recording or a listing."""

import errno
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import store
from regbisect.artifacts.sources import choice, versions
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.local import Local
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Activity, Progress
from regbisect.domain.spec import Spec
from regbisect.domain.target import Artifact, Configuration, Target, TargetId
from regbisect.domain.workload import Model, Workload
from regbisect.errors import InputError
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.serving import Live
from regbisect.jobs.lab.launcher import ServerLauncher
from regbisect.jobs.lab.turns import Turns
from regbisect.servers import environment
from regbisect.servers import profile as profiles


def profile_for(spec: Spec) -> profiles.Profile:
    read_file = Repository(spec.sources.repo, Cache()).read_head if spec.sources.repo else None
    return profiles.load(spec.launch.server or profiles.detect(read_file) or profiles.DEFAULT)


def launcher_for(spec: Spec, progress: Progress) -> ServerLauncher:
    wanted = versions.wanted(spec.sources)
    if len(wanted) > 1 or wanted[0].first != wanted[0].last:
        raise InputError("This starts one version.", "Name only one in --versions.")
    return ServerLauncher(spec, profile_for(spec), Cache(), progress)


def obtain(
    spec: Spec, launcher: ServerLauncher, draft: Workload, folder: Path, progress: Progress
) -> tuple[Artifact, Target, Workload]:
    wanted = versions.wanted(spec.sources)
    needs = launcher.features([draft])
    repository = Repository(spec.sources.repo, Cache()) if spec.sources.repo else None
    context = Context(
        launcher.profile, Cache(), progress, launcher.gpu, spec.sources, repository, needs
    )
    source = choice.choose(context)
    (revision,) = source.revisions(source.spelt_out(wanted))
    if revision.source != source.name:
        source = Local(context)
    launcher.check([draft], [revision])
    source.check([revision])
    with Turns(progress.tell).take():
        artifact = source.obtain(revision, None, folder / "obtain.log").artifact
    workload = launcher.equip(draft, lambda: artifact, folder / "model.log")
    return artifact, Target(TargetId(0), revision, draft.configuration), workload


@contextmanager
def serving(spec: Spec, progress: Progress, port: int = 0) -> Iterator[tuple[str, Live]]:
    """Yields the version's label and its server. An Ollama has all the user's models."""
    with launcher_for(spec, progress) as launcher, scratch_folder() as folder:
        draft = _with_all_models(launcher, spec)
        artifact, target, workload = obtain(spec, launcher, draft, folder, progress)
        launcher.homes.port = port
        variables = environment.for_use(launcher.profile) | spec.launch.env
        server = launcher.server(artifact, target, workload, variables)
        server = replace(server, profile=launcher.profile.without_pins(), env=_set(server.env))
        progress.tell(Activity("start", target.label))
        if port:
            require_free(port)
        with server.running(folder / "server.log") as live:
            yield target.label, live


def require_free(port: int) -> None:
    """Some systems would let us bind a port beside its owner, and take its clients away."""
    # Binding both addresses finds the owner without a connection to it.
    for host in ("127.0.0.1", "0.0.0.0"):
        with socket.socket() as probe:
            # Windows gives this option another meaning. Elsewhere it ignores closed connections.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            try:
                probe.bind((host, port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    cause = f"Cannot listen on port {port}: {error.strerror}."
                    raise InputError(cause, "Choose another with --port.") from None
                raise InputError(
                    f"A server is already running on port {port}, and is left alone.",
                    "Stop it first, or give another --port and point your app there.",
                ) from None


def _set(variables: Mapping[str, str]) -> dict[str, str]:
    """An empty value takes away a variable of the user's."""
    return {name: value for name, value in variables.items() if value}


def _with_all_models(launcher: ServerLauncher, spec: Spec) -> Workload:
    (draft,) = launcher.draft([Configuration()], {})
    assert draft.scenario
    names = []
    if launcher.profile.model_store == "ollama":
        names = [model.name for place in store.user_stores() for model in store.models_in(place)]
        if not names or spec.launch.model == "synthetic":
            names += ["synthetic", "synthetic-embedding"]
    names = list(dict.fromkeys(names))
    unpinned = replace(draft.scenario.requests[0], body={})
    requests = (unpinned, *(replace(unpinned, model=name) for name in names))
    others = tuple(Model(name, "") for name in names)
    return replace(draft, scenario=replace(draft.scenario, requests=requests), others=others)
