"""Opens the source that the user named, or picks one for them."""

import re
from dataclasses import replace

from regbisect.artifacts.sources import SOURCES, named, versions
from regbisect.artifacts.sources.catalogue import Catalogue, NotOffered
from regbisect.artifacts.sources.source import Context, Source
from regbisect.domain.messages import Message
from regbisect.errors import InputError, MachineError, RegbisectError
from regbisect.servers import own


def choose(context: Context) -> Source:
    spec = context.spec
    if spec.repo:
        name = "git"
    elif versions.names_files(spec):
        name = "local"
    elif spec.source == "git" or spec.build or spec.build_args:
        raise InputError("Building commits needs a repository.", "Add --repo PATH.")
    else:
        name = "docker" if spec.image else "pypi" if spec.package else spec.source
    return _automatic(context) if name == "auto" else named(name)(context)


def choose_releases(context: Context) -> Source:
    """Ready-made ones where there are any, so that a repository serves only to find the commit."""
    spec, ends = context.spec, versions.ends_of(versions.wanted(context.spec))
    are_releases = all(
        re.fullmatch(r"\d+\.[\w.-]+|\d{4,6}|latest|(as-)?installed|@[\w-]+", end) for end in ends
    )
    may_be_offered = are_releases and context.profile.start
    if not spec.repo or spec.source == "git" or (spec.source == "auto" and not may_be_offered):
        return choose(context)
    try:
        return choose(replace(context, spec=replace(spec, repo=None, build=None, build_args=())))
    except RegbisectError:
        if spec.source != "auto":
            raise
        return choose(context)


def _preferred(context: Context) -> list[str]:
    """Images come first for a user who runs one, and then a Python server's own wheels."""
    wheels, running = context.profile.pypi, own.find(context.profile)
    first = ["docker"] if running and running.container else []
    if wheels is not None and wheels.gpu in (None, context.gpu):
        first.append("pypi")
    return list(dict.fromkeys([*first, *SOURCES]))


def _automatic(context: Context) -> Catalogue:
    """Picks one source for all versions, or they would differ in their packaging too."""
    refusals: dict[str, RegbisectError] = {}
    opened, wanted = [], versions.wanted(context.spec)
    for kind in map(named, _preferred(context)):
        try:
            if issubclass(kind, Catalogue):
                opened.append(kind(context))
        except RegbisectError as error:
            refusals[kind.name] = error
    cpu_only, without_own = [], []
    for source in sorted(opened, key=lambda catalogue: not catalogue.holds(wanted)):
        try:
            revisions = source.revisions(exact := source.spelt_out(wanted))
        except RegbisectError as error:
            refusals[source.name] = error
            continue
        offered = [revision.name for revision in revisions if revision.source == source.name]
        if context.gpu and not all(map(source.uses_gpu, offered)):
            cpu_only.append(source)
            continue
        if source.lacks_installed(wanted):
            without_own.append(source)
            continue
        why = "every version is cached" if source.holds(exact) else "it has every version"
        if context.gpu:
            why += f", with {context.gpu} GPU support"
        context.progress.tell(Message("source", terms=(source.title, source.name, why)))
        return source
    if without_own:
        return without_own[0]
    if cpu_only:
        context.progress.tell(Message("cpu_only", terms=(cpu_only[0].name,)))
        return cpu_only[0]
    lines = "".join(f"\n  {name}: {error.cause}" for name, error in refusals.items())
    misnamed = any(isinstance(error, NotOffered) for error in refusals.values())
    raise (InputError if misnamed else MachineError)(
        f"No source has every version.{lines}",
        "Choose other versions, or build any tag from source with --repo PATH.",
    )
