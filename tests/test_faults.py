"""An overnight run: faulty servers, kills, a full disk and company."""

import json
import signal
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import pytest
from filelock import FileLock

from regbisect.jobs.lab.turns import Turns
from regbisect.jobs.storage.journals import Stored
from tests.support.repos import BENCH, Repo, fingerprint
from tests.support.world import (
    WINDOWS,
    eventually,
    interrupt,
    lines_of,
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

KILL, TERMINATE = subprocess.Popen.kill, subprocess.Popen.terminate


def slowly(command, seconds):
    return f"{python(f'import time; time.sleep({seconds})')} && {command}"


def launches_in(folder):
    journal = Path(folder, "journal.jsonl")
    return journal.read_text().count('"type":"launch"') if journal.exists() else 0


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("never ready", "not ready after"),
        ("hang", "sent nothing for"),
        ("endless", "still streaming"),
        ("garbage", "sent garbage"),
        ("error", "no more memory"),
        ("truncated", "without its closing message"),
        ("killed", "exited with status 9" if WINDOWS else "memory runs out"),
        ("flood", "flooded its log"),
    ],
)
def test_a_faulty_server_costs_one_launch_with_a_reason(fault, reason, tmp_path):
    timeout = "30" if fault in ("flood", "killed") else "1"
    options = [*servers(a={}, b={"fault": fault}), *server_options(), "--timeout", timeout]
    ran = regbisect("run", *options, "--max-rounds", 1)
    good, bad = sorted(ran.launches, key=lambda each: each.target)
    assert good.outcome.failure is None and reason in bad.outcome.failure
    assert "ttft" not in bad.outcome.values
    assert (ran.folder / bad.log).stat().st_size < 2_000_000
    assert not running_in(tmp_path)


def test_a_server_that_hangs_after_its_runner_crashed_is_not_waited_for_or_called_slow():
    hung = {"fault": "never ready", "log": "GGML_ASSERT failed\nrunner died"}
    alive = {"delay": 7, "log": "runner died"}
    options = [*servers(a=alive, b=hung), *server_options(crashed="runner died")]
    ran = regbisect("run", *options, "--timeout", 120, "--max-rounds", 1)
    good, bad = (one.outcome for one in sorted(ran.launches, key=lambda one: one.target))
    assert good.failure is None and bad.timed_out is None
    assert "crashed" in bad.failure and "GGML_ASSERT" in bad.failure


def test_a_taken_port_is_retried():
    ran = regbisect(
        "run", *servers(a={}, b={"fault": "port"}), *server_options(), "--max-rounds", 1
    )
    assert Path("b/tried").exists()
    assert [each.outcome.failure for each in ran.launches] == [None, None]


@pytest.mark.parametrize("how", [KILL, pytest.param(TERMINATE, marks=posix)])
def test_no_process_outlives_us_not_even_an_orphan(how, tmp_path):
    stuck = {"fault": "hang", "orphan": "yes"}
    job = start("run", *servers(a=stuck, b=stuck), *server_options())
    eventually(
        lambda: any("yes" in (each.info["cmdline"] or [])[-1:] for each in running_in(tmp_path))
    )
    bystander = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    how(job)
    job.communicate()
    eventually(lambda: not running_in(tmp_path), seconds=5)
    assert bystander.poll() is None
    bystander.kill()


SIGNAL_BEFORE_A_WAKE_UP = """
import asyncio, signal
from regbisect.cli import main

run = asyncio.Handle._run

def signalled(handle):
    if "task_wakeup" in repr(handle._callback):
        asyncio.Handle._run = run
        signal.raise_signal(signal.SIGTERM)
    run(handle)

asyncio.Handle._run = signalled
main()
"""


def test_a_signal_at_the_worst_moment_of_a_request_ends_the_job():
    options = [*servers(a={}, b={}), *server_options()]
    command = [sys.executable, "-c", SIGNAL_BEFORE_A_WAKE_UP, "run", *map(str, options)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 130 and "regbisect resume" in ended.stderr


@pytest.mark.parametrize("how", [interrupt, KILL])
def test_resume_reaches_the_same_answer_without_rebuilding(how, tmp_path):
    repo = Repo()
    repo.idle(9)
    culprit = repo.cost("slow", 100)
    repo.idle(5)
    head = "open(open('.git').read().split(maxsplit=1)[1].strip() + '/HEAD').read()"
    count = python(f"open(r'{tmp_path / 'built'}', 'a').write({head})")
    counting = ["--build", count, "--command", slowly(BENCH, 0.02)]
    job = start("bisect", *repo.ends(), *counting, "--out", "out")
    eventually(lambda: launches_in("out") >= 12)
    how(job)
    said = job.communicate()[0]
    if how is interrupt:
        assert job.returncode == 130 and "regbisect resume out" in said
        assert "unfinished" in Path("out/report.md").read_text("utf-8")
    kept = Path("out/journal.jsonl").read_bytes()
    Path("out/journal.jsonl").write_bytes(kept + b'{"arm": {"tar')
    repo.cost("moved on", 1000)
    ran = regbisect("resume")
    assert ran.blamed == [culprit]
    assert Path("out/journal.jsonl").read_bytes().startswith(kept)
    built = Path("built").read_text().split()
    assert len(built) - len(set(built)) <= 1  # the one under way


def test_a_resumed_search_retraces_its_steps():
    repo = Repo()
    repo.idle(20)
    repo.cost("slow", 100)
    repo.idle(9)
    whole = regbisect("bisect", *repo.ends(), "--command", BENCH, "--out", "out")
    before = whole.launches
    lines = Path("out/journal.jsonl").read_bytes().splitlines(keepends=True)
    Path("out/journal.jsonl").write_bytes(b"".join(lines[:-1]))
    assert regbisect("resume", "out").launches == before


@pytest.mark.parametrize("what", ["scenario", "model", "machine", "server profile"])
def test_resume_refuses_when_something_changed(what):
    options = [*servers(a={}, b={}), *server_options(), "--max-rounds", 1, "--out", "out"]
    regbisect("run", *options)
    records = [*map(json.loads, lines_of("out/journal.jsonl"))][:-1]
    if what == "scenario":
        Path("requests.jsonl").write_text('{"prompt": "another"}')
    elif what == "server profile":
        Path("fake.yaml").write_text(Path("fake.yaml").read_text().replace('"-S"', '"-O"'))
    elif what == "machine":
        records[0]["machine"]["cores"] += 1
    else:
        next(each for each in records if each["type"] == "workload")["model"]["digest"] = "old"
    Path("out/journal.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    said = regbisect("resume", "out", "--trust", status=2).stderr
    assert f"The {what}" in said and "has changed" in said


@posix
@pytest.mark.parametrize("what", ["flags", "script"])
def test_resume_refuses_when_the_build_changed(what, monkeypatch):
    (script := Path("build.sh").absolute()).write_text("true")
    options = ["--repo", Repo().path, "--versions", "main,main", "--build", f"sh {script}"]
    regbisect("run", *options, "--command", BENCH, "--max-rounds", 1, "--out", "out")
    lines = Path("out/journal.jsonl").read_bytes().splitlines(keepends=True)
    Path("out/journal.jsonl").write_bytes(b"".join(lines[:-1]))
    monkeypatch.setenv("CFLAGS", "-O0") if what == "flags" else script.write_text("sleep 0")
    assert "flags or script has changed" in regbisect("resume", "out", status=2).stderr


def test_a_job_that_waits_gets_the_next_turn():
    order, waits = [], threading.Event()

    def other_job():
        with Turns(lambda event: waits.set()).take():
            order.append("other")

    ours, other = Turns(lambda event: None), threading.Thread(target=other_job)
    with ours.take():
        other.start()
        assert waits.wait(60)
    with ours.take():
        order.append("ours")
    other.join()
    assert order == ["other", "ours"]


def test_a_lock_of_another_users_is_told_for_what_it_is(monkeypatch):
    class Forbidden(FileLock):
        def _acquire(self):
            raise PermissionError

    monkeypatch.setattr("regbisect.jobs.lab.turns.FileLock", Forbidden)
    ran = regbisect("run", *servers(a={}, b={}), *server_options(), "--max-rounds", 1)
    assert "ran without it" in ran.warnings["unlocked"] and "other_job" not in ran.warnings


@posix
def test_a_launch_through_which_we_slept_yields_no_sample(tmp_path):
    slow = {"delay": 1}
    job = start(
        "run", *servers(a=slow, b=slow), *server_options(), "--max-rounds", 1, "--out", "out"
    )
    eventually(lambda: any("request" in log.read_text() for log in Path().glob("out/logs/*.log")))
    job.send_signal(signal.SIGSTOP)
    time.sleep(5.5)
    job.send_signal(signal.SIGCONT)
    job.communicate()
    first = json.loads(
        next(line for line in lines_of("out/journal.jsonl") if '"type":"launch"' in line)
    )
    assert "slept" in first["outcome"]["failure"] and first["outcome"]["values"] == {}


def test_two_jobs_share_a_cache_and_take_turns():
    repo = Repo()
    repo.cost("slow", 100)
    options = ["run", "--repo", repo.path, "--versions", "main~1,main", "--max-rounds", 4]
    jobs = [start(*options, "--command", slowly(BENCH, 0.2), "--out", out) for out in "ab"]
    said = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], said
    results = [json.loads(Path(out, "result.json").read_text()) for out in "ab"]
    assert sum(each["builds"] for each in results) == 2
    assert "take turns" in "".join(said)
    records = [record for out in "ab" for record in Stored(Path(out)).journal.records]
    spans = sorted(
        (each.started, each.started + each.seconds) for each in records if each.type == "launch"
    )
    assert all(earlier[1] <= later[0] + 0.01 for earlier, later in pairwise(spans))


@posix
def test_a_disk_that_fills_gives_a_clear_error_and_loses_nothing():
    import resource

    repo = Repo()
    repo.cost("slow", 100)
    options = ["run", "--repo", repo.path, "--versions", "main~1,main", "--command", BENCH]
    job = start(
        *options,
        "--out",
        "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)),
    )
    said = job.communicate()[0]
    assert job.returncode == 4 and "Free some space" in said and "Traceback" not in said
    kept = launches_in("out")
    ran = regbisect("resume", "out")
    assert ran.row("value")["verdict"] == "worse" and 0 < kept < len(ran.launches)


def test_a_damaged_cache_entry_is_built_again(cache):
    repo = Repo()
    repo.cost("slow", 100)
    options = ["run", "--repo", repo.path, "--versions", "main~1,main", "--command", BENCH]
    regbisect(*options)
    next(cache.glob("builds/*/costs/slow")).write_text("")
    ran = regbisect(*options)
    assert ran.result["builds"] == 1 and ran.row("value")["verdict"] == "worse"
    assert "builds" in regbisect("cache").stdout


def test_an_unreachable_source_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("REGBISECT_CONDA_CHANNEL", Path("absent").absolute().as_uri())
    for source, cause in (("release", "Cannot reach 127.0.0.1"), ("conda", "Cannot fetch")):
        assert cause in regbisect("run", "--from", source, "--versions", "1,2", status=4).stderr


def test_the_users_models_are_chosen_announced_and_unchanged():
    regbisect("synthetic", "own-models")
    before = fingerprint("own-models")
    ran = regbisect("run", *servers(a={}, b={}), *server_options(), "--max-rounds", 1)
    assert "Using your newest chat model" in ran.stderr
    assert fingerprint("own-models") == before
