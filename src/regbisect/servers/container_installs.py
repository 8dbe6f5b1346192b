"""The commands that give the user's container another image or variable, and keep all else."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regbisect.domain.result import Container, Installation
from regbisect.domain.settings import Change
from regbisect.servers.profile import Cuda12, Profile


@dataclass(frozen=True)
class Steps:
    """`undo` is the way back."""

    commands: tuple[str, ...] = ()
    undo: tuple[str, ...] = ()


def changed(
    container: Container, present: str, *, image: str = "", changes: Sequence[Change] = ()
) -> Steps | None:
    if container.compose and container.compose.files:
        return _to_compose(container, present, image, changes)
    if not container.is_replaceable:
        return None
    options = list(container.options)
    for change in changes:
        options = [word for word in options if not word.startswith(f"--env={change.name}=")]
        if change.part == "env":
            options.append(f"--env={change.words[0]}")
    return _replacing(replace(container, options=tuple(options)), image or present)


def _replacing(container: Container, image: str) -> Steps:
    """The new one takes the name by which others reach it. The old one stays, as the way back."""
    name, kept, restart = container.name, f"{container.name}-before", container.restart
    run = ["run", "-d", "--name", name, f"--restart={restart}", *container.options]
    set_aside = [["stop", name], ["rename", name, kept]]
    put_back = [["rename", kept, name]]
    # Such a container would start again with the engine, and take the ports.
    if restart == "always" and container.engine == "docker":
        set_aside.append(["update", "--restart=no", kept])
        put_back.append(["update", f"--restart={restart}", name])
    connections = [["network", "connect", network, name] for network in container.networks]
    commands = [["pull", image], *set_aside, [*run, image, *container.command], *connections]
    undo = [["inspect", "--format={{.Id}}", kept], ["rm", "-f", name], *put_back, ["start", name]]
    return Steps((*_guards(container), *_chained(container, commands)), _chained(container, undo))


def _chained(container: Container, steps: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """A step that fails must stop the rest, or the user's own container could be removed."""
    lines = [shlex.join([container.engine, *step]) for step in steps]
    return (*(f"{line} &&" for line in lines[:-1]), lines[-1])


def _guards(container: Container) -> list[str]:
    """Without its key, the new server would be open to all."""
    secrets = [word.removeprefix("--env=") for word in container.options if _is_bare_variable(word)]
    if not secrets:
        return []
    hint = f"# First export {' and '.join(map(repr, secrets))}, as your container has it."
    return [hint, *(f"printenv {shlex.quote(name)} > /dev/null &&" for name in secrets)]


def _is_bare_variable(option: str) -> bool:
    return option.startswith("--env=") and option.count("=") == 1


def _to_compose(container: Container, present: str, image: str, changes: Sequence[Change]) -> Steps:
    compose = container.compose
    assert compose
    files = [word for file in compose.files for word in ("-f", file)]
    command = [container.engine, "compose", "-p", compose.project, *files]
    up = shlex.join([*command, "up", "-d", "--no-deps", compose.service])
    place = " ".join(f"# In {compose.files[-1]}, in the service {compose.service},".split())
    if image:
        return Steps((f"{place} set image: {image}", up), (f"{place} set image: {present}", up))
    edits, undo = [], []
    for change in changes:
        verb = "take away" if change.part == "unset" else "set"
        edits.append(f"{place} {verb} {change.words[-1]} under environment:")
        undo.append(f"{place} put {change.name} back as it was.")
    return Steps((*edits, up), (*undo, up))


def pinned(profile: Profile, own: Installation) -> str:
    """A moving tag, such as `latest`, may mean another release by the next pull."""
    assert own.container
    repository, tag = parts_of(own.container.image)
    if not own.version or own.version in tag or not is_official(profile, repository):
        return own.container.image
    return image_of(profile, own, own.version, None)


def image_of(profile: Profile, own: Installation, version: str, older: Cuda12 | None) -> str:
    """Keeps the repository and flavour of the user's image, if its tag names its release."""
    if not (image := profile.image):
        return ""
    repository, tag = parts_of(own.container.image) if own.container else ("", "")
    if own.version and own.version in tag and not older:
        return f"{repository}:{tag.replace(own.version, version)}"
    if not is_official(profile, repository):
        repository = image.names.get(own.gpu or "cpu", image.name)
    usual = image.tags.get("default", "{version}")
    template = older.tag if older else image.tags.get(own.gpu or "default", usual)
    return f"{repository}:{template.format(version=version)}"


def parts_of(image: str) -> tuple[str, str]:
    named = re.fullmatch(r"(.*?)(?::([\w.-]+))?(?:@.*)?", image, re.DOTALL)
    assert named
    return named[1], named[2] or ""


def is_official(profile: Profile, repository: str) -> bool:
    image = profile.image
    return image is not None and repository.endswith((image.name, *image.names.values()))
