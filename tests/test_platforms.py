"""What differs between Windows and the rest. Each test runs on both."""

import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from regbisect.execute import page_cache
from regbisect.execute.runtimes import ownership
from regbisect.report.text.words import shell
from tests.support.repos import BENCH, Repo
from tests.support.world import (
    REGBISECT,
    SERVER,
    eventually,
    interrupt,
    linux,
    posix,
    processes,
    python,
    regbisect,
    running_in,
    server_options,
    servers,
    start,
)

pytestmark = processes


def change_profile(**changes):
    profile = json.loads(Path("fake.yaml").read_text())
    Path("fake.yaml").write_text(json.dumps(profile | changes))


def assert_ctrl_c_ends(job, folder, hung=True):
    time.sleep(0.3)  # until it is well inside its wait
    assert not hung or running_in(folder)
    pressed = interrupt(job)
    try:
        said = job.communicate(timeout=20)[0]
    finally:
        job.kill()
    assert time.time() - pressed < 2
    assert job.returncode == 130 and "regbisect resume out" in said
    assert not running_in(folder)
    return said


@pytest.mark.alone
@pytest.mark.parametrize("concurrency", [1, 2])
def test_ctrl_c_ends_a_hung_request(concurrency, tmp_path):
    Path("s.yaml").write_text(
        f"steps: [{{chat: {{words: 5}}, repeat: 2, concurrency: {concurrency}}}]"
    )
    options = [*servers(a={"fault": "hang"}, b={"fault": "hang"}), *server_options()[:2]]
    job = start("run", *options, "--scenario", "s.yaml", "--out", "out")
    eventually(lambda: any("request" in log.read_text() for log in Path().glob("out/logs/*")))
    assert_ctrl_c_ends(job, tmp_path)


@pytest.mark.alone
@pytest.mark.parametrize("option", ["--command", "--build"])
def test_ctrl_c_ends_a_hung_command_or_build(option, tmp_path):
    hang = python(f"import time; open(r'{tmp_path / 'began'}', 'w'); time.sleep(600)")
    options = ["--repo", Repo().path, "--versions", "main,main", "--command", BENCH]
    job = start("run", *options, option, hang, "--out", "out")
    eventually(Path("began").exists)
    assert_ctrl_c_ends(job, tmp_path)


@pytest.mark.alone
@pytest.mark.pictures
def test_ctrl_c_does_not_wait_for_pictures(tmp_path):
    options = [*servers(a={"delay": 0.5}, b={"delay": 0.5}), *server_options(), "--out", "out"]
    job = start("run", *options)
    eventually(lambda: len([*Path().glob("out/logs/*")]) > 4)
    assert "adds the pictures" in assert_ctrl_c_ends(job, tmp_path, hung=False)
    Path("out/mine.png").touch()
    Path("out/report.md").write_text("See mine.png too.")
    for _ in range(2):
        regbisect("report", "out")
    drawn = {file.name for file in Path("out").glob("*.png")}
    assert {"launches.png", "mine.png"} <= drawn and "regbisect-launches.png" not in drawn


def test_a_profiles_start_line_takes_this_systems_paths():
    options = [*servers(a={}, b={"delay": 0.3}), *server_options(), "--metric", "ttft"]
    change_profile(start=f'"{sys.executable}" -IS {shell([str(SERVER)])}')
    assert regbisect("run", *options).row("ttft")["verdict"] == "worse"


def test_a_damaged_program_costs_one_version():
    options = [*servers(a={}), *server_options(), "--max-rounds", 4]
    change_profile(start=["{binary}", "-IS", str(SERVER)])
    Path("a/damaged.exe").write_bytes(b"MZ but no more")
    Path("a/damaged.exe").chmod(0o755)
    ran = regbisect("run", *options, "--versions", "./a/damaged.exe,./a/damaged.exe", status=4)
    assert "is not a program for this machine" in ran.result["untestable"][0]["reason"]


def test_a_printed_command_arrives_as_it_was_meant():
    words = ["abc123^", "a|b", "x&y", "(a)>b", "", "5%", "%PATH%", "C:\\my models\\", 'say "a|b"']
    words += ['\\"', "v1,v2", "main~1"]
    echo = [sys.executable, "-IS", "-c", "import sys; print(sys.argv[1:])"]
    assert subprocess.check_output(shell([*echo, *words]), shell=True, text=True) == f"{words}\n"


def test_redirected_output_is_utf_8(monkeypatch):
    monkeypatch.delenv("PYTHONUTF8", raising=False)
    ran = subprocess.run([*REGBISECT, "report", "a→b"], capture_output=True)
    assert "a→b".encode() in ran.stderr


def test_a_watchdog_that_has_just_died_stops_nothing(monkeypatch):
    with ownership.scratch_folder():
        dead = ownership._watchdog()
    dead.kill()
    dead.wait()
    with monkeypatch.context() as patch:
        patch.setattr(dead, "poll", lambda: None)  # it dies between our look and our write
        with ownership.scratch_folder() as folder:
            assert folder.is_dir()
    with ownership.scratch_folder():
        assert ownership._watchdog().poll() is None


@linux
@posix
def test_a_model_on_a_file_system_that_cannot_sync_is_evicted_all_the_same(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    Path("model").write_bytes(bytes(1 << 20))
    monkeypatch.setattr(os, "fdatasync", refuse)
    assert 0 <= page_cache.evict([Path("model")]) <= 1
