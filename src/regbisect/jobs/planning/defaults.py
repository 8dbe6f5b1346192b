"""Takes what the user left unsaid from the server that they are running."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from regbisect.artifacts.sources import installation, versions
from regbisect.artifacts.sources.binaries import find_binary
from regbisect.domain import settings
from regbisect.domain.events import Progress
from regbisect.domain.messages import Message
from regbisect.domain.spec import Spec, SweepSpec
from regbisect.errors import InputError
from regbisect.jobs.planning import configurations
from regbisect.servers import environment, own
from regbisect.servers import profile as profiles
from regbisect.servers.container_installs import is_official, parts_of
from regbisect.servers.own.api import Api
from regbisect.servers.own.server import OwnServer
from regbisect.servers.profile import Profile


def kind(spec: Spec, progress: Progress) -> str:
    """An address at which no built-in kind answers is taken for any server with OpenAI's API."""
    if spec.launch.command or spec.reads_only_logs or spec.sources.repo:
        return profiles.DEFAULT
    known = [profile for profile in profiles.all_built_in() if profile.running.about]
    running = own.kinds_among(known)
    if spec.launch.url:
        return running[0].name if running else str(Path(profiles.__file__).with_name("any.yaml"))
    meant = [profile for profile in running if _may_mean(spec, profile)]
    if not meant:
        return profiles.DEFAULT
    first, *others = meant
    for other in others:
        progress.tell(Message("other_kind", terms=(other.title, other.name)))
    return first.name


def _may_mean(spec: Spec, running: Profile) -> bool:
    """The versions that the user names may plainly be those of the default kind."""
    sources = spec.sources
    if running.name == profiles.DEFAULT or not (sources.versions or sources.good):
        return True
    first = versions.ends_of(versions.wanted(sources))[0]
    if versions.is_path(first):
        path, name = Path(first).expanduser(), str(running.binary)
        return bool(find_binary(path, name)) if path.is_dir() else path.stem == name
    if not re.fullmatch(r"\d+\.\d.*", first):
        return True
    is_numbered_so = "." in (installation.version(running) or "")
    return is_numbered_so and not installation.binary(profiles.load(profiles.DEFAULT))


def with_kind(spec: Spec, name: str) -> Spec:
    """A later job must mean the same kind, whatever runs by then."""
    is_default = name == profiles.DEFAULT
    return spec if is_default else replace(spec, launch=replace(spec.launch, server=name))


def server(spec: Spec, profile: Profile) -> OwnServer | None:
    """Returns the user's own server, which must be there if they asked for it."""
    found, launch = own.find(profile), spec.launch
    if launch.url and not found:
        cause = f"No {profile.title or profile.name} answers at {launch.url}."
        raise InputError(cause, "Check the address and --server.")
    if launch.live and not found:
        raise InputError(
            "No running server was found: no process, no service and no container.",
            "Start it, or give its address with --url.",
        )
    is_only_looked_at = launch.live or (spec.kind == "diagnose" and not launch.scenario)
    if found and not profile.binary and not is_only_looked_at:
        Api(found, profile).required_state()
        cause = f"The server at {found.url} is of no kind that regbisect can start."
        raise InputError(cause, "`regbisect diagnose --live` examines it.")
    return found


def with_own(spec: Spec, profile: Profile, server: OwnServer) -> Spec:
    """The running server's flags give way to those of the same name in `--server-args`."""
    names_work = spec.launch.scenario or spec.launch.logs or spec.sweep != SweepSpec()
    if server.is_remote and spec.kind == "diagnose" and is_bare(spec) and not names_work:
        return replace(spec, launch=replace(spec.launch, live=True))  # No copy can be launched.
    if configurations.names_servers(spec.sweep):
        return spec
    given = spec.launch.server_args
    flags = (*settings.without(server.flags(profile), settings.by_flag(given)), *given)
    spec = replace(spec, launch=replace(spec.launch, server_args=flags))
    if not (server.container and profile.image and _takes_named_images(spec)):
        return spec
    repository, tag = parts_of(server.container.image)
    if not versions.is_stable(versions.plain(tag)) or is_official(profile, repository):
        return spec
    return replace(spec, sources=replace(spec.sources, image=repository))


def is_bare(spec: Spec) -> bool:
    """A bare job is about the user's own server, so the job begins with a look at it."""
    if spec.kind == "diagnose":
        return spec.sources.versions == versions.AS_INSTALLED
    return spec.kind == "investigate" and spec.sources.since == versions.RECENT


def remarks(spec: Spec, profile: Profile, server: OwnServer) -> Iterator[Message]:
    """A setting that only the shell has is itself a common cause of slowness."""
    shell = os.environ
    launches_a_copy = not (spec.launch.live or server.is_remote)
    if launches_a_copy and server.variables is not None:
        yield Message("running", terms=(profile.title or profile.name,))
    if others := own.find_all(profile)[1:]:
        yield Message("several_servers", terms=(str(server.url), str(others[0].url)))
    if server.variables is None:
        if launches_a_copy:
            yield Message("variables_hidden")
        return
    passed = environment.passed(profile.without_pins(), shell)
    exported = [name for name in passed if profile.is_setting(name)]
    own_kind = [name for name in exported if profiles.matches(name, profile.pass_env)]
    if unknown := [name for name in own_kind if server.variables.get(name) != shell[name]]:
        yield Message("only_in_shell", tuple(unknown))


def _takes_named_images(spec: Spec) -> bool:
    sources = spec.sources
    if not (sources.versions or sources.good):
        return False
    is_open = sources.source in ("auto", "docker") and not (sources.repo or sources.package)
    return is_open and not (sources.image or sources.since or versions.names_files(sources))
