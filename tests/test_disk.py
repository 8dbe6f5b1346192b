"""The space that releases and models take, on a disk that is small or takes no links."""

import errno
import json
import random
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from regbisect.artifacts.sources.release import Releases
from tests.support.github import TGZ, packed
from tests.support.world import (
    posix,
    processes,
    regbisect,
    server_options,
    servers,
)
from tests.test_servers import Store

pytestmark = posix
ARCHIVE, UNPACKED = 200_000, 460_000
WORK = ["--from", "release", "--versions", "0.1.0..0.40.0", "--metric", "ttft"]


@pytest.fixture
def disk(monkeypatch, cache):
    """Only releases take its space. It notes the most that they ever took."""
    disk = SimpleNamespace(size=10**12, peak=0)

    def usage(path):
        used = sum(file.stat().st_size for file in cache.glob("releases/*/**/library"))
        disk.peak = max(disk.peak, used)
        return SimpleNamespace(free=disk.size - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return disk


@pytest.fixture
def search(github):
    """Publishes 40 releases, of which 0.14.0 is the first slow one."""
    library = random.Random(0).randbytes(ARCHIVE).ljust(UNPACKED, b"\0")
    for number in range(1, 41):
        behaviour = json.dumps({"delay": 0.015 if number < 14 else 0.09}).encode()
        files = {"bin/ollama": b"", "behaviour.json": behaviour, "library": library}
        github.publish(f"v0.{number}.0", {TGZ: packed(TGZ, files)})
    github.most_pages = 1
    return lambda job, status=0: regbisect(job, *WORK, *server_options()[2:], status=status)


def downloads(github):
    return [path for path, _ in github.seen if re.match(f"/objects/.*/{TGZ}", path)]


@pytest.mark.parametrize("job", ["bisect", "investigate"])
def test_a_search_drops_the_releases_that_it_has_passed_to_fit(job, search, disk, github):
    disk.size = 5.5 * UNPACKED
    ran = search(job)
    assert "up to about 12 downloads (2.4 MB), and 5.7 MB on disk" in ran.stderr
    assert "Only 2.5 MB is free, so the cache will drop" in ran.stderr
    assert ran.blamed == ["0.14.0"] and disk.peak <= disk.size
    assert len(set(downloads(github))) * UNPACKED > 2 * disk.size


def test_with_room_to_spare_no_release_is_dropped(search, disk, github, cache):
    assert "is free, so" not in search("bisect").stderr
    assert len([*cache.glob("releases/*/library")]) == len(downloads(github)) > 4


def test_the_caches_limit_holds_within_a_search(search, monkeypatch, cache):
    monkeypatch.setenv("REGBISECT_CACHE_LIMIT", "1kB")
    assert search("bisect").blamed == ["0.14.0"]
    assert len([*cache.glob("releases/*/library")]) <= 4


def test_a_search_that_only_its_ends_would_fit_is_refused(search, disk, github):
    disk.size = 3 * UNPACKED
    assert "5 downloads, about 2.5 MB on disk, will not fit" in search("bisect", status=4).stderr
    assert not downloads(github)


def test_a_source_that_frees_nothing_warns_of_a_small_disk(search, disk, monkeypatch):
    disk.size = 6 * UNPACKED
    monkeypatch.setattr(Releases, "drops_passed", False)
    assert "Warning: Only 2.8 MB is free, so the disk may fill up" in search("bisect").stderr


@pytest.fixture
def drives(monkeypatch, tmp_path):
    """As for most users of Windows, only hard links work, and only within a drive.

    The user's models are on the drive `D`. It notes the hard links that are made.
    """
    own = Store()
    own.path = tmp_path / "D/ollama/models"
    own.name("mine", own.manifest("model"))
    monkeypatch.setenv("OLLAMA_MODELS", str(own.path))
    hardlink_to, links = Path.hardlink_to, []

    def refuse(link, source):
        raise OSError(errno.EPERM, "refused")

    def within_a_drive(link, source):
        if link.is_relative_to(tmp_path / "D") != source.is_relative_to(tmp_path / "D"):
            refuse(link, source)
        hardlink_to(link, source)
        links.append(link)

    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setattr(Path, "hardlink_to", within_a_drive)
    return SimpleNamespace(links=links, refuse=refuse)


def measure(*options, status=0):
    work = [*server_options(), "--model", "mine", "--max-rounds", 1]
    return regbisect("run", *servers(a={}, b={}), *work, *options, status=status)


def test_a_model_on_another_drive_is_linked_there_beside_the_users_store(drives, tmp_path):
    assert "Copying" not in measure().stderr
    beside = tmp_path / "D/ollama"
    folders = {link.relative_to(beside).parts[0] for link in drives.links if "blobs" in link.parts}
    assert len(folders) >= 2 and not any(
        link.is_relative_to(beside / "models") for link in drives.links
    )
    assert [path.name for path in beside.iterdir()] == ["models"]


def test_a_copy_that_cannot_be_avoided_is_told_and_must_fit(drives, disk, monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", drives.refuse)
    assert "Copying 5.0 MB of models" in measure().stderr
    disk.size = 4_000_000
    assert "which has only 4.0 MB free" in measure(status=4).stderr


def test_a_copy_into_a_named_folder_must_fit(drives, disk):
    disk.size = 4_000_000
    assert "must be copied to" in measure("--vary", "model_dir=.", status=4).stderr


@processes
def test_a_second_conversion_of_the_model_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_000_000))
    converting = {"converts": 0.01}
    ran = regbisect("run", *servers(a=converting, b=converting), *server_options(), status=4)
    assert "converts the model, which takes 2.0 MB" in ran.stderr
