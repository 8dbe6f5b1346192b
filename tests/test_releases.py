"""Release archives and registries, against loopback servers with the real ones' shapes."""

import json
import re
import sys
import time
from pathlib import Path

import pytest

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources import archives, versions
from regbisect.artifacts.sources.images import Registry, locate
from regbisect.artifacts.sources.release import Releases
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.domain.spec import SourceSpec
from regbisect.errors import InputError, MachineError, Untestable
from regbisect.servers import profile
from tests.support.github import TGZ, packed
from tests.support.web import serving
from tests.support.world import SERVER, posix, regbisect, server_options


def source(gpu=None):
    return Releases(Context(profile.load("ollama"), Cache(), Progress(), gpu))


def fetch(version="1.0", gpu=None):
    releases = source(gpu)
    (target,) = releases.resolve(versions.parse(version))
    return releases.obtain(target, None, Path("log")).artifact


ARCHIVE = packed(TGZ, {"bin/ollama": b"binary"})


@posix
def test_auto_takes_releases_compares_them_and_then_works_offline(github):
    for tag, delay in {
        "v0.9.0": 0,
        "v0.9.1": 0.004,
        "v0.9.2-rc1": 0,
        "v0.9.2": 0.004,
        "v0.10.0": 0.08,
        "v0.11.0": 0,
    }.items():
        files = {
            "bin/ollama": f"#!/bin/sh\nexec {sys.executable} -IS {SERVER}\n".encode(),
            "behaviour.json": json.dumps({"delay": delay}).encode(),
        }
        github.publish(tag, {TGZ: packed(TGZ, files)})
    options = ["run", "--versions", "0.9.1..v0.10.0", *server_options()[2:]]
    ran = regbisect(*options)
    assert "(--from release): it has every version" in ran.stderr and "3 downloads" in ran.stderr
    assert re.search("0.10.0 has .* worse .* than 0.9.2", ran.stdout)
    assert (
        "The nearest: 0.9.1, 0.9.2, 0.10.0 and 0.11.0"
        in regbisect("run", "--versions", "0.9.1,0.9.5", status=2).stderr
    )
    github.trouble = {"repos": [(503, {}, b"")] * 9, "download": [(503, {}, b"")] * 9}
    assert "every version is cached" in regbisect(*options, "--max-rounds", 1).stderr


@pytest.mark.parametrize(
    ("system", "name", "inside"),
    [
        ("linux-x64", TGZ, "bin/ollama"),
        ("linux-x64", "ollama-linux-amd64.tar.zst", "bin/ollama"),
        ("windows-x64", "ollama-windows-amd64.zip", "ollama.exe"),
        ("darwin-arm64", "ollama-darwin.tgz", "ollama"),
        ("darwin-arm64", "ollama-darwin", None),
    ],
)
def test_each_archive_type(github, monkeypatch, system, name, inside):
    monkeypatch.setattr("regbisect.artifacts.sources.release.this_platform", lambda: system)
    github.publish("v1.0", {name: packed(name, {inside: b"binary"}) if inside else b"binary"})
    assert fetch().binary.read_bytes() == b"binary"


def test_a_gpu_add_on_is_unpacked_over_the_base(github):
    github.publish(
        "v1.0", {TGZ: ARCHIVE, "ollama-linux-amd64-rocm.tgz": packed(TGZ, {"lib/rocm": b""})}
    )
    assert (fetch(gpu="amd").folder / "lib/rocm").exists()
    assert not (fetch().folder / "lib/rocm").exists()


def test_a_release_beyond_the_listing_is_found_by_its_tag(github):
    for minor in range(6):
        github.publish(f"v1.{minor}", {TGZ: ARCHIVE})
    github.most_pages = 1
    assert len(source().resolve(versions.parse("1.0..1.5"))) == 6
    assert fetch("1.0").binary.exists()


def test_a_cut_download_goes_on_and_the_token_stays_with_the_api(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    github.publish("v1.0", {TGZ: ARCHIVE})
    github.trouble = {
        "repos": [(429, {"Retry-After": 0}, b""), (502, {}, b"")],
        "objects": [
            (200, {"Content-Length": len(ARCHIVE)}, ARCHIVE[:50]),
            (429, {"Retry-After": 0}, b""),
        ],
    }
    assert fetch().binary.read_bytes() == b"binary"
    assert github.seen[-1][1]["Range"] == "bytes=50-"
    assert all(
        ("Authorization" in headers) == path.startswith("/repos") for path, headers in github.seen
    )


def test_a_spent_rate_limit_names_the_wait_and_the_token(github):
    github.trouble = {
        "repos": [
            (403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1800}, b"")
        ]
    }
    with pytest.raises(MachineError, match="another 30 min") as raised:
        fetch()
    assert "GITHUB_TOKEN" in raised.value.next_step


def test_a_wrong_checksum_leaves_nothing(github, cache):
    github.publish("v1.0", {TGZ: ARCHIVE}, wrong=True)
    with pytest.raises(MachineError, match="checksum"):
        fetch()
    assert not source().has("1.0") and not list(cache.glob("downloads/archives/*"))


@pytest.mark.parametrize(
    ("name", "files", "links"),
    [
        ("a.tgz", {"../out": b""}, {}),
        ("a.zip", {"..\\out": b""}, {}),
        ("a.tgz", {"up/out": b""}, {"up": ".."}),
        pytest.param("a.tgz", {}, {"a": "b/..", "b": "."}, marks=posix),
    ],
)
def test_an_archive_cannot_leave_its_folder(name, files, links):
    Path(name).write_bytes(packed(name, files, links))
    Path("folder").mkdir()
    with pytest.raises(Untestable, match="outside its folder"):
        archives.unpack(Path(name), name, Path("folder"))
    assert not Path("out").exists()


def test_a_registry_with_tokens_pages_and_a_rate_limit():
    limited = [(429, {"Retry-After": 0}, b"")]

    def answer(request):
        if request.path.startswith("/token?service=hub&scope=repository"):
            return 200, {}, {"token": "granted"}
        if request.headers.get("Authorization") != "Bearer granted":
            return (
                401,
                {
                    "WWW-Authenticate": f'Bearer realm="{url}/token",'
                    'service="hub",scope="repository:o/r:pull"'
                },
                b"",
            )
        if "last=" in request.path:
            return limited.pop() if limited else (200, {}, {"tags": ["2"]})
        return 200, {"Link": '</v2/o/r/tags/list?last=1&n=1000>; rel="next"'}, {"tags": ["1"]}

    with serving(answer) as url:
        assert Registry(f"{url.removeprefix('http://')}/o/r").tags() == ["1", "2"]
    assert [locate("ollama/ollama"), locate("ghcr.io/a/b"), locate("x")] == [
        ("docker.io", "ollama/ollama"),
        ("ghcr.io", "a/b"),
        ("docker.io", "library/x"),
    ]


def test_version_syntax():
    offered = ["0.9.6", "0.10.0", "0.10.0-rc1", "0.9.0", "0.11.0", "0.1.2-ci3"]
    (span,) = versions.parse(" v0.9.0 .. 0.10.0 ")
    assert versions.expand(span, offered) == ["0.9.0", "0.9.6", "0.10.0"]
    assert versions.ends_of(versions.parse("b4567, v1,bad")) == ["4567", "1", "bad"]
    with pytest.raises(InputError, match="backwards"):
        versions.expand(versions.Span("0.10.0", "0.9.0"), offered)


def test_the_cache_keeps_to_its_limit_but_spares_what_is_in_use():
    cache = Cache()
    for name in "abc":
        cache.entry("models", name, name, lambda folder: (folder / "file").write_bytes(bytes(1000)))
    assert cache.prune(0) == []
    for mark in cache.root.glob("models/[ab].used-by.*"):
        mark.unlink()
    regbisect("cache", "prune", "--keep", "2kB")
    assert [each.label for each in cache.entries()] == ["b", "c"]
    with pytest.raises(ZeroDivisionError):
        cache.entry("models", "d", "d", lambda folder: 1 / 0)
    assert not cache.has("models", "d")


def test_the_cache_leaves_the_users_own_folders_alone(cache):
    (own := cache / "models/my-finetune").mkdir(parents=True)
    (own / "weights").write_bytes(bytes(1000))
    regbisect("cache", "prune")
    assert (own / "weights").exists()


def test_an_archive_without_the_server_is_untestable():
    with pytest.raises(Untestable, match="installs no ollama"):
        Context(profile.load("ollama"), Cache(), Progress(), None).binary_in(Path())


def llama(github, versions_, gpu="nvidia"):
    for build in (9000, 11000, 11146, 11500):
        names = [
            f"llama-b{build}-bin-ubuntu-{kind}x64.tar.gz" for kind in ("", "vulkan-", "cuda-12.8-")
        ]
        names = names[:2] if build < 11000 else [*names, f"cudart-{names[2]}"]
        inside = {
            name: "cudart/lib.so" if "cudart" in name else "llama/llama-server" for name in names
        }
        github.publish(
            f"b{build}", {name: packed(TGZ, {inside[name]: name.encode()}) for name in names}
        )
    for tag, build in {"v0.4.1": "b11000", "v0.5.0": "b11146"}.items():
        github.publish(tag, {"nightly-tag.txt": f"{build}\n".encode()})
    spec = SourceSpec(versions=versions_)
    releases = Releases(Context(profile.load("llama.cpp"), Cache(), Progress(), gpu, spec))
    return releases, releases.resolve(versions.wanted(spec))


@pytest.mark.parametrize(
    ("wanted", "labels"),
    [
        ("0.4.1,v0.5.0", ["0.4.1", "0.5.0"]),
        ("0.4.1..0.5.0", ["0.4.1", "0.5.0"]),
        ("b9000..v0.5.0", ["9000", "11000", "0.5.0"]),
        ("v0.5.0..b11500", ["0.5.0", "11500"]),
    ],
)
def test_a_stable_llama_cpp_release_stands_for_its_build(github, wanted, labels):
    releases, revisions = llama(github, wanted, gpu=None)
    assert [revision.label for revision in revisions] == labels
    stable = revisions[labels.index("0.5.0")]
    assert b"b11146" in releases.obtain(stable, None, Path("log")).artifact.binary.read_bytes()


@pytest.mark.parametrize(("wanted", "backend"), [("11000,11500", "cuda"), ("9000,11500", "vulkan")])
def test_cuda_archives_are_used_only_if_both_ends_have_them(github, wanted, backend):
    releases, revisions = llama(github, wanted)
    program = releases.obtain(revisions[-1], None, Path("log")).artifact
    assert backend.encode() in program.binary.read_bytes()
    is_cuda = backend == "cuda"
    assert releases.uses_gpu("11500") == is_cuda
    assert (program.folder / "cudart" in program.search_paths["LD_LIBRARY_PATH"]) == is_cuda


def test_add_ons_follow_the_board_and_the_model(github, monkeypatch):
    monkeypatch.setattr("regbisect.artifacts.sources.release.JETSON_RELEASE", Path("tegra"))
    Path("tegra").write_text("# R36 (release), REVISION: 4.0")
    names = [
        "amd64.tgz",
        "amd64-mlx.tar.zst",
        "arm64.tgz",
        "arm64-jetpack5.tgz",
        "arm64-jetpack6.tgz",
    ]
    archives = {name: packed(name, {name: b"", "bin/ollama": b""}) for name in names}
    github.publish("v1.0", {f"ollama-linux-{name}": archives[name] for name in names})
    for system, expected in {"linux-x64": names[:2], "linux-arm64": names[2::2]}.items():
        monkeypatch.setattr("regbisect.artifacts.sources.release.this_platform", lambda: system)  # noqa: B023
        releases = Releases(
            Context(profile.load("ollama"), Cache(), Progress(), None, features=("mlx",))
        )
        folder = releases.obtain(
            releases.resolve(versions.parse("1.0"))[0], None, Path("log")
        ).artifact.folder
        assert {file.name for file in folder.glob("a*")} == set(expected)


def test_a_version_that_cannot_load_gguf_is_refused_before_any_download(github):
    for tag in ("v0.23.0", "v0.24.0"):
        github.publish(tag, {TGZ: ARCHIVE})
    keys = {
        "protocol": "openai",
        "start": "x {model}",
        "ready": "/",
        "changes": [{"since": "0.24.0", "gguf": False}],
    }
    Path("p.yaml").write_text(
        json.dumps(keys | {"release": {"repo": "o/r", "assets": {"linux-x64": [TGZ]}}})
    )
    options = ["--from", "release", "--server", "p.yaml", "--model", "synthetic"]
    said = regbisect("run", *options, "--versions", "0.23.0,0.24.0", status=2).stderr
    assert "0.24.0 cannot load synthetic" in said
    assert not any(path.startswith("/download") for path, _ in github.seen)
