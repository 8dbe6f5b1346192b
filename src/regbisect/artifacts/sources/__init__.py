"""From a version to something that can be launched."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regbisect.artifacts.sources.source import Source

# `auto` tries them in this order: first what most people run. Each loads a heavy library.
SOURCES = {
    "release": "release:Releases",
    "docker": "images:Images",
    "conda": "conda:Conda",
    "pypi": "pypi:PyPI",
    "binaries": "per_commit:PerCommit",
    "git": "git.builds:Builds",
    "local": "local:Local",
}


def named(name: str) -> "type[Source]":
    source: type[Source] = resolve_name(f"{__name__}.{SOURCES[name]}")
    return source
