"""A stand-in for GitHub's releases, and releases of the test server on it."""

import hashlib
import io
import json
import re
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import zstandard

from tests.support.world import SERVER

TGZ = "ollama-linux-amd64.tgz"


def packed(name, files, links=()):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w" if name.endswith(".zst") else "w:gz") as archive:
        for path, target in dict(links).items():
            link = tarfile.TarInfo(path)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return zstandard.compress(buffer.getvalue()) if name.endswith(".zst") else buffer.getvalue()


class GitHub:
    """Two releases a page, the newest first. Downloads are redirected to another host."""

    def __init__(self):
        self.releases, self.seen, self.trouble, self.most_pages = {}, [], {}, 99
        self.more = {}  # It holds further keys of a release, by its tag.
        self.histories = {}  # They go by project.
        self.calls_left = None  # By default the API has no limit.

    def publish(self, tag, assets, wrong=False):
        sums = "".join(
            f"{hashlib.sha256(data + b'x' * wrong).hexdigest()}  ./{name}\n"
            for name, data in assets.items()
        )
        self.releases = {tag: assets | {"sha256sum.txt": sums.encode()}} | self.releases

    def describe(self, tag):
        assets = [
            {
                "name": name,
                "size": len(data),
                "browser_download_url": f"{self.url}/download/{tag}/{name}",
            }
            for name, data in self.releases[tag].items()
        ]
        return {
            "tag_name": tag,
            "draft": False,
            "html_url": f"https://github.com/o/r/releases/tag/{tag}",
            "assets": assets,
        } | self.more.get(tag, {})

    def ref(self, tag, project):
        repo = self.histories.get(project)
        commit = repo.commit_of(tag) if repo else None
        return {"ref": f"refs/tags/{tag}", "object": {"sha": commit or "0" * 40}}

    def __call__(self, request):
        self.seen.append((request.path, request.headers))
        if not request.path.startswith("/repos/") or self.calls_left is None:
            return self.answer(request)
        limit = {"x-ratelimit-remaining": max(0, self.calls_left - 1)}
        if not self.calls_left:
            return (
                403,
                limit | {"x-ratelimit-reset": round(time.time()) + 3000},
                {"message": "limit"},
            )
        self.calls_left -= 1
        status, headers, body = self.answer(request)
        return status, headers | limit, body

    def answer(self, request):
        if asked := re.match(
            r"(?:/repos)?/([^/]+/[^/]+)/(compare|commits|contents|info|git-\S+)", request.path
        ):
            history = self.histories.get(asked[1])
            return history.answer(self.url, request) if history else (404, {}, {})
        kind, *_, tag, name = ["", *request.path.split("/")][2:]
        if self.trouble.get(kind) and name != "sha256sum.txt":
            return self.trouble[kind].pop(0)
        if kind == "download":
            return (
                302,
                {"Location": f"{self.url.replace('127.0.0.1', 'localhost')}/objects/{tag}/{name}"},
                b"",
            )
        if kind == "objects":
            start = int(request.headers.get("Range", "bytes=0-")[6:-1])
            return 206 if start else 200, {}, self.releases[tag][name][start:]
        if "matching-refs" in request.path:
            project = "/".join(request.path.split("/")[2:4])
            return (
                200,
                {},
                [self.ref(each, project) for each in self.releases if each.startswith(name)],
            )
        if tag == "tags":
            return 200, {}, self.describe(name)
        page = int(request.path.partition("&page=")[2] or 1)
        link = {"Link": f'<{self.url}/repos/o/r/releases?per_page=100&page={page + 1}>; rel="next"'}
        tags = list(self.releases)
        return (
            200,
            link if 2 * page < len(tags) and page < self.most_pages else {},
            [*map(self.describe, tags[2 * page - 2 : 2 * page])],
        )


def program(name, version, behaviour):
    """The files of an archive that holds the test server."""
    script = f"""#!/bin/sh
[ "$1" = --version ] && echo '{name} version is {version}' && exit
exec {sys.executable} -IS {SERVER} "$@"
"""
    return {f"bin/{name}": script.encode(), "behaviour.json": json.dumps(behaviour).encode()}


def release(hub, *behaviours, first=1):
    """Publishes the test server as Ollama 0.1.0, 0.2.0 and so on."""
    for number, behaviour in enumerate(behaviours, first):
        files = program("ollama", f"0.{number}.0", behaviour)
        hub.publish(f"v0.{number}.0", {TGZ: packed(TGZ, files)})


def release_build(hub, number, behaviour):
    """Publishes it as a build of llama.cpp, under the name that the project gives its archive."""
    name = f"llama-b{number}-bin-ubuntu-x64.tar.gz"
    hub.publish(f"b{number}", {name: packed(name, program("llama-server", number, behaviour))})


def install(version, history=()):
    """Makes the user's own Ollama, in a conda environment, and returns the folder for the PATH."""
    Path("own/bin").mkdir(parents=True)
    Path("own/conda-meta").mkdir()
    Path(f"own/conda-meta/ollama-{version}-cpu_0.json").touch()
    lines = [f"+conda-forge/linux-64::ollama-{name}-cpu_0" for name in (*history, version)]
    Path("own/conda-meta/history").write_text("\n".join(lines))
    Path("own/bin/ollama").write_text(f"#!/bin/sh\necho ollama version is {version}")
    Path("own/bin/ollama").chmod(0o755)
    return Path("own/bin").absolute()
