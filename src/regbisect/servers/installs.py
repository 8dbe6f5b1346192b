"""The ways in which a server can have been installed, and the commands that change each."""

import re
import shlex
from collections.abc import Mapping, Sequence

from regbisect.domain.result import Installation
from regbisect.domain.settings import Change
from regbisect.servers import container_installs
from regbisect.servers.container_installs import Steps
from regbisect.servers.profile import Cuda12, Install, Profile

CONDAS = ("conda", "mamba", "micromamba")
_PLAIN = re.compile(r"[\w.+:,@-]+")  # No shell reads anything into such a value.
_DROP_INS = "/etc/systemd/system/{unit}.service.d"
_DROP_IN = f"{_DROP_INS}/zz-{{name}}.conf"
_SYSTEMD = Install(
    set=[
        f"sudo mkdir -p {_DROP_INS}",
        rf"printf '[Service]\nEnvironment={{name}}={{value}}\n' | sudo tee {_DROP_IN}",
    ],
    unset=[
        f"sudo mkdir -p {_DROP_INS}",
        rf"printf '[Service]\nUnsetEnvironment={{name}}\n' | sudo tee {_DROP_IN}",
    ],
    reset=[f"sudo rm {_DROP_IN}"],
    restart=["sudo systemctl daemon-reload && sudo systemctl restart {unit}"],
)


def ways(profile: Profile) -> dict[str, Install]:
    """The profile's own come first, and then those of the package managers that have it."""
    general = {"systemd": _SYSTEMD}
    if package := profile.conda:
        for tool in CONDAS:
            general[tool] = Install(
                release=[f"{tool} install {{prefix}}-c conda-forge {package}=={{version}}"]
            )
        general["homebrew"] = _homebrew(package, has_service=profile.store == "ollama")
    if profile.image:
        before = "pull this image, and start your container from it as you did before"
        general["docker"] = Install(release=["docker pull {image}"], before=before)
    others = {name: way for name, way in general.items() if name not in profile.installs}
    return profile.installs | others


def _homebrew(package: str, *, has_service: bool) -> Install:
    """Nothing is unlinked until the other release has been built, which takes the whole tap."""
    other = f"{package}@{{version}}"

    def switch(old: str, new: str) -> list[str]:
        link = f"brew list {new} && brew unlink {old} && brew link {new}"
        is_started = f"brew services list | grep '^{old}  *started'"
        move = f"{is_started} && brew list {new} && brew services stop {old}"
        return [link, f"{move} && brew services start {new}"] if has_service else [link]

    return Install(
        where="/Cellar/",
        logs=[f"{prefix}/var/log/{package}.log" for prefix in ("/opt/homebrew", "/usr/local")],
        before="run this, which compiles that release and takes some minutes",
        release=[
            "brew tap --force homebrew/core",
            f"brew version-install {other}",
            *switch(package, other),
        ],
        release_back=[*switch(other, package), f"brew uninstall {other}"],
    )


def to_release(
    profile: Profile, own: Installation, version: str, older: Cuda12 | None = None
) -> Steps:
    """`older` has the builds for this machine's driver, where the release's usual ones fail."""
    way = ways(profile).get(own.way or "")
    if not (way and _PLAIN.fullmatch(version)):
        return Steps()
    image = container_installs.image_of(profile, own, version, older)
    if own.container:
        present = container_installs.pinned(profile, own)
        if steps := container_installs.changed(own.container, present, image=image):
            return steps
    place = {"prefix": f"-p {shlex.quote(own.prefix)} " if own.prefix else ""}
    commands = _filled(way.release, place | {"version": version, "image": shlex.quote(image)})
    if way.release_back:
        return Steps(commands, _filled(way.release_back, {"version": version}))
    if own.version and _PLAIN.fullmatch(own.version) and own.way != "docker":
        return Steps(commands, _filled(way.release, place | {"version": own.version}))
    return Steps(commands)


def to_packages(
    wanted: Mapping[str, str],
    present: Mapping[str, str],
    indexes: Mapping[str, Sequence[str]],
    prefix: str | None = None,
) -> Steps:
    """`indexes` has uv's options for each pin that must come from elsewhere."""

    def install(versions: Mapping[str, str]) -> tuple[str, ...]:
        pins = [f"{name}=={version}" for name, version in versions.items()]
        options = [option for pin in pins for option in indexes.get(pin, ())]
        options += ["--python", prefix] if prefix else []
        installer = ["uv", "pip"] if options else ["pip"]
        return (shlex.join([*installer, "install", *pins, *options]),) if pins else ()

    earlier = {name: present[name] for name in wanted if name in present}
    return Steps(install(wanted), install(earlier))


def to_variables(
    profile: Profile, own: Installation, changes: Sequence[Change], present: Mapping[str, str]
) -> Steps:
    """A change is offered only if it can be typed safely, takes effect, and can be undone."""
    names = [change.name for change in changes]
    values = [str(change.value) for change in changes]
    values += [present[name] for name in names if present.get(name)]
    is_plain = all(map(str.isidentifier, names)) and all(map(_PLAIN.fullmatch, values))
    if not (changes and is_plain) or set(names) & set(own.set_by_app):
        return Steps()
    if own.container:
        image = container_installs.pinned(profile, own)
        return container_installs.changed(own.container, image, changes=changes) or Steps()
    way = ways(profile).get(own.way or "")
    unit = own.unit or (way.journal if way else None)
    way = _SYSTEMD if unit and _PLAIN.fullmatch(unit) else way
    if not (way and way.set):
        return Steps()
    commands: list[str] = []
    undo: list[str] = []
    for change in changes:
        earlier = present.get(change.name)
        if change.part == "unset":
            forth, value = way.unset, earlier or ""
        else:
            forth, value = way.set, str(change.value)
        named = {"name": change.name, "unit": str(unit)}
        commands += _filled(forth, named | {"value": value})
        back = way.set if earlier else way.reset or way.unset
        undo += _filled(back, named | {"value": earlier or value})
    restart = _filled(way.restart, {"unit": str(unit)})
    return Steps((*dict.fromkeys(commands), *restart), (*dict.fromkeys(undo), *restart))


def _filled(templates: Sequence[str], values: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(template.format_map(values) for template in templates)
