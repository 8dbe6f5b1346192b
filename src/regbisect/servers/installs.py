"""The ways in which a server can have been installed, and the commands that change each."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regbisect.domain.result import Installation
from regbisect.domain.settings import Change
from regbisect.servers.profile import Install, Profile

CONDAS = ("conda", "mamba", "micromamba")
_PLAIN = re.compile(r"[\w.+:,-]+")  # No shell reads anything into such a value.
_GPU_OPTIONS = {"nvidia": "--gpus=all ", "amd": "--device /dev/kfd --device /dev/dri "}


@dataclass(frozen=True)
class Steps:
    """`undo` is the way back."""

    commands: tuple[str, ...] = ()
    undo: tuple[str, ...] = ()


def ways(profile: Profile) -> dict[str, Install]:
    """The profile's own come first, and then those of the package managers that have it."""
    general = {}
    if package := profile.conda:
        for tool in CONDAS:
            general[tool] = Install(
                release=[f"{tool} install -c conda-forge {package}=={{version}}"]
            )
        general["homebrew"] = Install(
            where="/Cellar/",
            release=[f"brew unlink {package}", f"brew version-install {package}@{{version}}"],
            release_back=[f"brew uninstall {package}@{{version}}", f"brew link {package}"],
        )
    if profile.image:
        before = "pull this image, and start your container from it as you did before"
        general["docker"] = Install(release=["docker pull {image}"], before=before)
    return profile.installs | {
        name: general[name] for name in general if name not in profile.installs
    }


def to_release(profile: Profile, own: Installation, version: str) -> Steps:
    way = ways(profile).get(own.way or "")
    if not (way and _PLAIN.fullmatch(version)):
        return Steps()
    commands = _filled(way.release, _values(profile, own, version))
    if way.release_back:
        return Steps(commands, _filled(way.release_back, _values(profile, own, version)))
    if own.version and _PLAIN.fullmatch(own.version):
        return Steps(commands, _filled(way.release, _values(profile, own, own.version)))
    return Steps(commands)


def to_packages(wanted: Mapping[str, str], present: Mapping[str, str]) -> Steps:
    def install(versions: Mapping[str, str]) -> tuple[str, ...]:
        pins = [f"{name}=={version}" for name, version in versions.items()]
        return (shlex.join(["pip", "install", *pins]),) if pins else ()

    earlier = {name: present[name] for name in wanted if name in present}
    return Steps(install(wanted), install(earlier))


def to_variables(
    profile: Profile, own: Installation, changes: Sequence[Change], present: Mapping[str, str]
) -> Steps:
    way = ways(profile).get(own.way or "")
    if not (way and way.set and changes):
        return Steps()
    commands: list[str] = []
    undo: list[str] = []
    for change in changes:
        earlier = present.get(change.name)
        if change.part == "unset":
            forth, value = way.unset, earlier or ""
        else:
            forth, value = way.set, str(change.value)
        # A change is offered only if it can be typed safely, and undone.
        is_plain = _PLAIN.fullmatch(value) and _PLAIN.fullmatch(earlier or value)
        if not (change.name.isidentifier() and is_plain):
            return Steps()
        commands += _filled(forth, {"name": change.name, "value": value})
        back = way.set if earlier else way.reset or way.unset
        undo += _filled(back, {"name": change.name, "value": earlier or value})
    return Steps((*dict.fromkeys(commands), *way.restart), (*dict.fromkeys(undo), *way.restart))


def _values(profile: Profile, own: Installation, version: str) -> dict[str, str]:
    values = {"version": version, "gpu": _GPU_OPTIONS.get(own.gpu or "", "")}
    if image := profile.image:
        name = image.names.get(own.gpu or "cpu", image.name)
        tag = image.tags.get(own.gpu or "default", image.tags.get("default", "{version}"))
        values["image"] = f"{name}:{tag.format(version=version)}"
    return values


def _filled(templates: Sequence[str], values: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(template.format_map(values) for template in templates)
