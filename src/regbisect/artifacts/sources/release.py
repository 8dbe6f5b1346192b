"""Official archives from a project's GitHub releases."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from regbisect.artifacts.cache import key_of
from regbisect.artifacts.sources import aliases, archives, github, versions, web
from regbisect.artifacts.sources.catalogue import Catalogue, NotOffered, Offers, on_disk
from regbisect.artifacts.sources.source import Context
from regbisect.artifacts.sources.versions import Span, Wanted
from regbisect.domain.events import Activity
from regbisect.domain.target import Delivery, Program, Revision
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.files import write_atomically

_UNCHECKED = "regbisect.unchecked"  # This file marks a release that has no published checksum.
_MOST_PAGES = 10  # GitHub lists no more than 1,000 releases
_MACHINES = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
_CHECKSUMS = re.compile(r"(?i)(sha256sums?|checksums)(\.txt)?")
_JETPACKS = {"R35": "jetpack5", "R36": "jetpack6"}
JETSON_RELEASE = Path("/etc/nv_tegra_release")


def _jetpack() -> list[str]:
    """NVIDIA's Jetson boards need an add-on for their system's release."""
    with suppress(OSError):
        said = JETSON_RELEASE.read_text()
        return [name for release, name in _JETPACKS.items() if release in said]
    return []


def this_platform() -> str:
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{_MACHINES.get(machine, machine)}"


class Releases(Catalogue):
    name = "release"
    drops_passed = True

    def __init__(self, context: Context) -> None:
        spec, system = context.profile.release, this_platform()
        if not spec or system not in spec.assets:
            raise InputError(
                f"{context.profile.name} has no official archive for {system}.",
                "Use --from docker, --from conda or --repo.",
            )
        self._spec = spec
        own = spec.assets.get(f"{system}-{context.gpu}")
        self._is_for_gpu = bool(own) or spec.gpus is None or context.gpu in spec.gpus
        features = (*context.features, *_jetpack())
        add_ons = [asset for name in features for asset in spec.assets.get(f"{system}-{name}", ())]
        self._patterns = [*(own or spec.assets[system]), *add_ons]
        self._fallback = spec.assets.get(f"{system}-{context.gpu}-fallback")
        self._aliases: dict[str, str] = {}
        self._looked_up: set[str] = set()
        self._ends = aliases.named_ends(context.spec)
        self._project = github.Project(spec.repo, context.cache)
        self._api = self._project.api
        self.title = f"the GitHub releases of {spec.repo}"
        super().__init__(context, self._api, self._patterns)

    def resolve(self, wanted: Wanted) -> list[Revision]:
        """A release that only points to a build stands for that build."""
        if self._spec.pointer:
            wanted = tuple(part for span in wanted for part in self._as_builds(span))
        revisions = super().resolve(wanted)
        self._look_up_ends()
        return [replace(one, label=self._aliases.get(one.name, one.label)) for one in revisions]

    def has(self, version: str) -> bool:
        return self._context.cache.has("releases", self._key(version))

    def uses_gpu(self, version: str) -> bool:
        return self._is_for_gpu and not self._falls_back

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        profile = self._context.profile
        self._look_up_ends()

        def fill(folder: Path) -> None:
            release = self._release(revision.name)
            if not (assets := self._assets(release)):
                raise Untestable(
                    "its GitHub release lacks the archive that the other versions have"
                )
            size = sum(asset["size"] for asset in assets)
            self._context.cache.make_room(on_disk(1, size))
            self._require_room(1, size)
            digests = [self._install(asset, release, folder) for asset in assets]
            (folder / "regbisect.sha256").write_text(digests[0])

        label = f"{profile.name} {revision.name}"
        folder = self._context.cache.entry("releases", self._key(revision.name), label, fill)
        binary = self._context.binary_in(folder, profile.name)
        # A runtime's archive may unpack into a folder of its own.
        runtimes = sorted(path for path in folder.glob("cudart*") if path.is_dir())
        libraries = (binary.parent, *runtimes) if binary else ()
        digest = (folder / "regbisect.sha256").read_text()
        program = Program(
            folder, binary, {"LD_LIBRARY_PATH": libraries, "PATH": (*libraries, folder)}
        )
        lacks_checksum = (folder / _UNCHECKED).exists()
        return Delivery(program, f"sha256:{digest}", lacks_checksum=lacks_checksum)

    def _key(self, version: str) -> str:
        return key_of(self._api, version, self._fallback if self._falls_back else self._patterns)

    @property
    def _falls_back(self) -> bool:
        """All versions fall back if an end must, or a change of backend would pass for a step."""
        builds = {alias: build for build, alias in self._aliases.items()}
        offers = (self._offers.get(builds.get(end, end)) for end in self._ends)
        return bool(self._fallback) and any(offer and not offer["assets"] for offer in offers)

    def _look_up_ends(self) -> None:
        """The ends' archives decide which kind the whole job takes, also after a resume."""
        for end in self._ends if self._fallback else ():
            self._look_up(self._build_of(end) if self._spec.pointer else end)

    def look_up_date(self, version: str) -> str | None:
        return (self._look_up(version) or {}).get("date")

    def _look_up(self, version: str) -> Any:
        """A release beyond the listing takes a call of its own, once."""
        if not self._offers.get(version) and version not in self._looked_up:
            if release := self._project.release(self._spec.tag.format(version=version)):
                self._offers |= self._read(release)
            self._looked_up.add(version)
            self._remember()
        return self._offers.get(version)

    def _is_out(self, version: str) -> bool:
        """Ollama gives a pre-release its plain number. A build is never more than one."""
        is_early = self._details(version).get("prerelease")
        return not is_early or versions.is_build(version)

    def _assets(self, release: Any) -> list[Any]:
        return (release.get("fallback") if self._falls_back else release["assets"]) or []

    def _as_builds(self, span: Span) -> list[Span]:
        first, last = map(versions.plain, (span.first, span.last))
        if versions.is_build(first) or versions.is_build(last):
            return [Span(self._build_of(first), self._build_of(last))]
        names = versions.expand(span, self._project.tags("v") if first != last else ())
        return [Span(build, build) for build in map(self._build_of, names)]

    def _build_of(self, version: str) -> str:
        if "." not in version:
            return version
        memo = self._context.cache.memo(self._api, "build of", version)
        if not self._context.cache.recall(memo, r"\d{4,}"):
            release = self._project.release(f"v{version}")
            assets = {one["name"]: one for one in release["assets"]} if release else {}
            if not (pointer := assets.get(self._spec.pointer)):
                raise NotOffered(self.title, version, dict.fromkeys(self._project.tags("v")))
            said = self._project.asset(pointer["browser_download_url"]).text
            if not versions.is_build(build := versions.plain(said.strip())):
                raise MachineError(f"The release {version} names no build.", "Try again later.")
            write_atomically(memo, build)
        self._aliases[build := memo.read_text()] = version
        return build

    def download_size(self, missing: Sequence[str]) -> int:
        known = [self._offers[version] for version in missing if self._offers.get(version)]
        total = sum(asset["size"] for release in known for asset in self._assets(release))
        return int(total / max(1, len(known)) * len(missing))

    def _list(self, ends: Sequence[str]) -> Offers:
        """Versions older than GitHub's listing reaches map to None, and are looked up later."""
        offers: Offers = {}
        url: str | None = f"{self._api}/releases?per_page=100"
        for _ in range(_MOST_PAGES):
            if url is None:
                break
            response = self._project.ask(url)
            if response is None:
                raise MachineError(f"GitHub has no {self._spec.repo}.", "Check the profile.")
            for release in response.json():
                offers |= self._read(release)
            url = response.links.get("next", {}).get("url")
            if all(end in offers for end in ends):
                return offers
        oldest = min(map(versions.order, versions.stable(offers)), default=versions.order(""))
        names = self._project.tags(self._spec.tag.partition("{")[0])
        older = (name for name in versions.stable(names) if versions.order(name) < oldest)
        return {name: self._offers.get(name) for name in older} | offers

    def _release(self, version: str) -> Any:
        try:
            self._offer(version)
        except NotOffered as error:
            raise Untestable(error.cause) from None
        if offer := self._look_up(version):
            return offer
        raise Untestable(f"its GitHub release has no archive for {this_platform()}")

    def _read(self, release: Any) -> Offers:
        """A release without the main archive is not offered. Older ones bundle the add-ons."""
        assets = {
            asset["name"]: {
                "name": asset["name"],
                "size": asset["size"],
                "url": asset["browser_download_url"],
                "sha256": (asset.get("digest") or "").removeprefix("sha256:"),
            }
            for asset in release["assets"]
        }

        def matching(patterns: Sequence[str]) -> list[Any]:
            found = [[name for name in assets if re.fullmatch(one, name)] for one in patterns]
            return [assets[max(names, key=len)] for names in found if names and found[0]]

        own, fallback = matching(self._patterns), matching(self._fallback or ())
        if release.get("draft") or not (own or fallback):
            return {}
        offer = {
            "url": release.get("html_url"),
            "date": (release.get("published_at") or "")[:10] or None,
            "prerelease": release.get("prerelease"),
            "assets": own,
            "fallback": fallback,
            "checksums": next(
                (assets[name]["url"] for name in assets if _CHECKSUMS.fullmatch(name)), None
            ),
        }
        return {versions.plain(release["tag_name"]): offer}

    def _install(self, asset: Any, release: Any, folder: Path) -> str:
        name, context = asset["name"], self._context
        expected = asset["sha256"] or self._published_checksum(release, name)
        file = context.cache.workspace("downloads", "archives") / key_of(asset)
        with context.progress.transfer(Activity("download", name)) as advance:
            digest = web.download(self._project.web, asset["url"], file, asset["size"], advance)
        if expected and digest != expected:
            file.unlink()
            raise MachineError(
                f"{name} does not match its published checksum, and was deleted.",
                "Try again. If it happens twice, something alters your downloads.",
            )
        if not expected:
            (folder / _UNCHECKED).touch()
        context.progress.tell(Activity("unpack", name))
        if name.endswith(archives.SUFFIXES):
            archives.unpack(file, name, folder)
            file.unlink()
        else:
            file.replace(folder / (context.profile.binary or context.profile.name)).chmod(0o755)
        return digest

    def _published_checksum(self, release: Any, name: str) -> str | None:
        if not release["checksums"]:
            return None
        response = self._project.asset(release["checksums"])
        if not response.is_success:
            raise MachineError(f"Cannot fetch the checksum of {name}.", "Try again later.")
        line = re.search(rf"(?m)^([0-9a-f]{{64}}) +\*?(?:\./)?{re.escape(name)}\s*$", response.text)
        return line[1] if line else None
