"""Releases from PyPI, and wheels that a project publishes for each commit."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from regbisect.artifacts.sources import environments
from regbisect.artifacts.sources.catalogue import Catalogue, Offers
from regbisect.artifacts.sources.source import Context
from regbisect.artifacts.sources.versions import is_stable
from regbisect.domain.messages import Message
from regbisect.domain.target import Delivery, Revision, Target
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.servers.profile import PypiSpec

_FAR_AHEAD = "2999-01-01"


class PyPI(Catalogue):
    name = "pypi"

    def __init__(self, context: Context) -> None:
        own, named = context.profile.pypi, context.spec.package
        if own and (not named or canonicalize_name(named) == _parsed(own.package).name):
            self._spec = own
        elif named:
            self._spec = PypiSpec(package=named)
        else:
            raise InputError(
                f"The profile {context.profile.name} names no package.", "Give --package."
            )
        self._package = _parsed(self._spec.package)
        self.title = f"PyPI's releases of {self._package.name}"
        super().__init__(context, self._package.name, environments.index())

    def has(self, version: str) -> bool:
        if version not in self._offers:
            return False
        key = environments.key(*self._wanted(version), self._python)
        return self._context.cache.has("environments", key)

    @cached_property
    def _python(self) -> str:
        """An installation says why none will do. A listing needs none."""
        with suppress(MachineError):
            return environments.interpreter(self._context)
        return sys.executable

    def uses_gpu(self, version: str) -> bool:
        return self._context.gpu in ("nvidia", "apple")  # PyTorch's own wheels support only these.

    def check(self, revisions: Sequence[Revision]) -> None:
        """No size is told: the dependencies are most of it, and only resolving tells."""
        if not all(self.has(revision.name) for revision in revisions):
            if self._spec.gpu and self._spec.gpu != self._context.gpu:
                self._context.progress.tell(
                    Message("wrong_gpu", (self.package,), terms=(self._spec.gpu,))
                )
            self._context.progress.tell(Message("unsized", (self.package,)))

    def obtain(self, revision: Revision, pinned: str | None, log: Path) -> Delivery:
        label = f"{self._package.name} {revision.name}"
        return environments.install(self._context, label, *self._wanted(revision.name), log)

    @property
    def package(self) -> str:
        return self._package.name

    def obtain_pinned(self, target: Target, log: Path) -> Delivery:
        """A mix gets exactly its pins, whatever they declare. A held release is resolved."""
        exact = [f"{name}=={version}" for name, version in sorted(target.pins.items())]
        label = target.artifact_label
        if target.derived == "held":
            needs, until = self._wanted(target.revision.name)
            # A pin may be newer than the release, whose other packages stay those of its day.
            for name in target.pins if until else ():
                exact += ["--exclude-newer-package", f"{name}={_FAR_AHEAD}"]
            return environments.install(self._context, label, [*needs, *exact], until, log)
        return environments.install(self._context, label, ["--no-deps", *exact], None, log)

    def releases_of(self, package: str, old: str, new: str) -> list[str]:
        low, high = sorted([Version(old), Version(new)])
        inside = [str(release) for release in _releases(package) if low < release < high]
        if Version(old) > Version(new):
            inside.reverse()
        return [old, *inside, new]

    def releases_after(self, package: str, own: str) -> list[str]:
        return [str(release) for release in _releases(package) if release > Version(own)]

    def _wanted(self, version: str) -> tuple[list[str], str | None]:
        needs = [f"{self._package}=={version}", *self._spec.needs]
        is_own = self._spec is self._context.profile.pypi
        if is_own and (older := self._context.for_older_driver(version)):
            # These indexes give no upload dates, so the dependencies are today's.
            return [*needs, *older.installer_options(version)], None
        return needs, _day_after(self._offer(version)["date"])

    def _list(self, ends: Sequence[str]) -> Offers:
        days = defaultdict(list)
        for file in environments.files_of(self._package.name, environments.index()):
            if file.version and (not file.is_yanked or file.version in ends):
                day = file.upload_time.date().isoformat() if file.upload_time else None
                days[file.version].append(day)
        return {
            version: {"date": min(filter(None, own), default=None)} for version, own in days.items()
        }


def commit_wheel(context: Context, spec: PypiSpec, revision: Revision, log: Path) -> Delivery:
    """A commit without one is not built instead: the step would be our build's."""
    package, builds = _parsed(spec.package), context.profile.cuda_12
    label = f"{package.name} {revision.label}"
    older = builds and context.for_older_driver(builds.since)
    # A commit has no wheel of this variant from the time when its usual one suited such a driver.
    if older and older.commits and (url := _wheel(context, package, older.commits, revision)):
        needs = [f"{package} @ {url}", *spec.needs, "--torch-backend", older.torch]
        return environments.install(context, label, needs, None, log)
    if not (url := _wheel(context, package, str(spec.commits), revision)):
        raise Untestable("no wheel of it is published for this machine; --build builds commits")
    needs = [f"{package} @ {url}", *spec.needs]
    return environments.install(context, label, needs, _day_after(revision.date), log)


def has_wheel(context: Context, spec: PypiSpec, revision: Revision) -> bool:
    return _wheel(context, _parsed(spec.package), str(spec.commits), revision) is not None


def _wheel(context: Context, package: Requirement, indexes: str, revision: Revision) -> str | None:
    index = indexes.format(commit=revision.commit)
    remembered = context.cache.memo("wheel", index, package.name, str(next(iter(sys_tags()))))
    if known := context.cache.recall(remembered, r"http\S+\.whl\S*"):
        return known
    wheels = {
        tag: file.url
        for file in environments.files_of(package.name, index)
        if file.package_type == "wheel"
        for tag in parse_wheel_filename(file.filename)[3]
    }
    if url := next((wheels[tag] for tag in sys_tags() if tag in wheels), None):
        remembered.write_text(url)
    return url


def _releases(package: str) -> list[Version]:
    files = environments.files_of(package, environments.index())
    names = {file.version for file in files if file.version and not file.is_yanked}
    return sorted({Version(name) for name in names if is_stable(name)})


def _parsed(text: str) -> Requirement:
    try:
        if not ((package := Requirement(text)).specifier or package.url or package.marker):
            package.name = canonicalize_name(package.name)
            return package
    except InvalidRequirement:
        pass
    raise InputError(
        f"{text} is not a package's name.", "Write NAME or NAME[EXTRA], and its --versions apart."
    )


def _day_after(day: str | None) -> str | None:
    """A release's own files, and those that it needs, are uploaded over some hours."""
    return day and f"{date.fromisoformat(day) + timedelta(days=1)}T23:59:59Z"
