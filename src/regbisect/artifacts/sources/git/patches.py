"""Reads what each commit of a line changes, with no checkout."""

import re
from collections.abc import Sequence
from itertools import pairwise

from regbisect.artifacts.sources.git.repository import Repository, git, settings
from regbisect.domain.code import DEFINITION, STATEMENT, Patches, is_inert

_EACH = ("diff-tree", "--stdin", "--always", "-r", "--no-renames")
_COMMIT = re.compile(r"(?m)^([\da-f]{40,64})$")
_FILE = re.compile(r'(?m)^diff --git "?a/.* "?b/(.*?)"?$')
_RAW = re.compile(r"(?m)^:(\d+) (\d+) (\w+) (\w+) ")
_SUBMODULE = "160000"
# Git's own choice of a hunk's function passes over every method that is indented.
_HEADERS = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "diff.default.xfuncname",
    "GIT_CONFIG_VALUE_0": f"!{STATEMENT}\n{DEFINITION}".replace(r"\t", "\t"),
}
# A blobless clone would fetch these only for us to pass them over.
_UNREAD = ("**/testdata/**", "**/tests/**", "**/docs/**", "**/examples/**", "**/*.gguf")


def along(repository: Repository, commits: Sequence[str]) -> dict[str, Patches]:
    """Each commit is held against the one before it in the line."""
    pairs = "".join(f"{new} {old}\n" for old, new in pairwise(commits))
    paths = ["--", *(f":(exclude,glob){pattern}" for pattern in _UNREAD)]
    if repository.is_partial:
        _fetch_blobs(repository, git(repository.ours, *_EACH, "--raw", *paths, stdin=pairs))
    text = git(repository.ours, *_EACH, "--unified=0", *paths, stdin=pairs, env=_HEADERS)
    found: dict[str, Patches] = {}
    for commit, diff in _sections(_COMMIT, text):
        found[commit] = {
            file: "".join(patch.partition("\n@@ ")[1:])
            for file, patch in _sections(_FILE, diff)
            if not is_inert(file)
        }
    return found


def _sections(heading: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    _, *parts = heading.split(text)
    return list(zip(parts[::2], parts[1::2], strict=True))


def _fetch_blobs(repository: Repository, listing: str) -> None:
    """Fetches them in one request, since git would otherwise make one for each commit."""
    files = (file for file in _RAW.findall(listing) if _SUBMODULE not in file[:2])
    blobs = {blob for _, _, *sides in files for blob in sides if blob.strip("0")}
    held = git(repository.ours, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    if missing := blobs - set(held.split()):
        (name, _), *_ = settings(repository.ours, r"^remote\..*\.promisor$")
        remote = name.removeprefix("remote.").removesuffix(".promisor")
        how = ("--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin")
        git(repository.ours, "fetch", remote, *how, stdin="\n".join(missing))
