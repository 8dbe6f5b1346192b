"""What was measured is kept, and what is measured is the target."""

import base64
import json
import os
import random
import subprocess
import sys
import venv
from pathlib import Path

import httpx
import pytest

from regbisect import scenario
from regbisect.artifacts.cache import Cache
from regbisect.domain.workload import Workload
from regbisect.files import site_packages
from regbisect.files.journal_lines import Decoder
from regbisect.jobs.cluster import variables
from regbisect.scenario.recorder import recording
from tests.support.cluster import cluster
from tests.support.web import serving
from tests.support.world import (
    REGBISECT,
    linux,
    posix,
    regbisect,
    server_options,
    servers,
)
from tests.test_pypi import index  # noqa: F401 (a fixture)

pytestmark = posix


def test_a_photo_is_stored_once_however_many_sets_and_cuts_repeat_it():
    photo = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
    old = {"delay": 0.015, "settings": {"OLLAMA_SLOTS": "2", "OLLAMA_BATCH": "8"}}
    new = {"delay": 0.015, "settings": {"OLLAMA_SLOTS": "1", "OLLAMA_BATCH": "9"}}
    options = servers(a=old, b=new | {"slow_with": {"OLLAMA_SLOTS": "1"}}) + server_options()
    bodies = [
        {"prompt": f"What is in photo {number}? " * 9, "images": [photo]} for number in (1, 2)
    ]
    Path("requests.jsonl").write_text("\n".join(map(json.dumps, bodies)))
    ran = regbisect("investigate", *options, "--metric", "ttft")
    assert (ran.folder / "journal.jsonl").read_text().count(photo) == 1
    bodies = [workload.scenario.requests[0].body for workload in ran.journal.of(Workload)]
    assert sum(body.get("images") == [photo] for body in bodies) > 1


def test_a_journal_that_unfolds_without_bound_is_refused():
    request = {"label": "", "path": "/", "body": {"a": "x" * 10**6, "b": [{"\0": 0}] * 600}}
    record = {"type": "workload", "scenario": {"requests": [request]}}
    with pytest.raises(ValueError, match="too much"):
        Decoder().decode(json.dumps(record).encode())


@pytest.fixture
def own_copy(index, monkeypatch):  # noqa: F811
    """The user's environment has the package, and a console script that imports it."""
    index.publish("toy", "1.0", "2021-01-01", "COST = 100")
    index.publish("toy", "1.1", "2021-02-01", "COST = 300")
    venv.create("mine")
    (site_packages(Path("mine"))[0] / "toy.py").write_text("COST = 7")
    script = Path("mine/bin/mybench").absolute()
    script.write_text(f"#!{script.with_name('python')}\nimport toy\nprint(toy.COST)\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    return script


TOY = ("run", "--package", "toy", "--versions", "1.0,1.1", "--command")


def test_a_console_script_of_the_users_own_environment_measures_the_release(own_copy):
    assert regbisect(*TOY, "mybench").row("value")["ratio"] == pytest.approx(3)


def test_a_script_that_cannot_be_pointed_at_the_release_is_refused(own_copy):
    own_copy.write_text(own_copy.read_text().replace("python\n", "python -E\n"))
    assert f"`python {own_copy}`" in regbisect(*TOY, "mybench", status=2).stderr
    assert regbisect(*TOY, f"python {own_copy}").row("value")["verdict"] == "worse"


def test_a_copy_beside_the_script_is_refused(own_copy):
    own_copy.with_name("toy.py").write_text("COST = 7")
    assert "bin/toy.py, and not the release" in regbisect(*TOY, "mybench", status=2).stderr


def folders(**costs):
    for name, cost in costs.items():
        Path(name).mkdir(parents=True)
        Path(name, "cost").write_text(str(cost))
    return ["--versions", ",".join(f"./{name}" for name in costs)]


@linux
@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "2>/dev/full", "2>&-", ">&- 2>&-"])
@pytest.mark.parametrize(("cost", "status"), [(100, 0), (300, 1)])
@pytest.mark.slow
def test_a_job_that_nobody_reads_has_its_own_exit_code_and_report(redirection, cost, status):
    options = [*folders(a=100, b=cost), "--command", "cat cost", "--check", "--out", "out"]
    line = f'set -o pipefail; "$@" {redirection}'
    ran = subprocess.run(
        ["bash", "-c", line, "-", *REGBISECT, "run", *options], capture_output=True
    )
    assert ran.returncode == status and Path("out/report.md").exists()
    assert regbisect("report", "out", "--json")


def test_a_comma_in_a_parent_folder(monkeypatch):
    Path("Doe, Jane").mkdir()
    monkeypatch.chdir("Doe, Jane")
    ran = regbisect("run", *servers(a={}, b={"delay": 0.05}), *server_options())
    assert regbisect("explain", "--only", "hunks").row("ttft")["verdict"] == "worse"
    assert regbisect("verify", ran.folder, "--trust").result["verified"] == "reproduced"


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "overwritten in the middle"])
@pytest.mark.slow
def test_a_damaged_file_is_fetched_again_and_not_linked_from_the_downloads(index, cache, damage):  # noqa: F811
    index.publish("toy", "1.0", "2021-01-01", "#" * 999 + "\nCOST = 100")
    index.publish("toy", "1.1", "2021-02-01", "#" * 999 + "\nCOST = 300")
    command = "python -B -c 'import toy; print(toy.COST)'"
    regbisect(*TOY, command)
    for file in cache.glob("environments/*/lib/*/*/toy.py"):
        before, content = file.stat(), file.read_bytes()
        damaged = {"zeroed": bytes(len(content)), "truncated": content[:5]}
        file.write_bytes(damaged.get(damage, content[:-3] + b"555"))
        if damage == "zeroed":
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    ran = regbisect(*TOY, command)
    assert ran.row("value")["ratio"] == pytest.approx(3) and "is damaged" in ran.stderr
    assert "is damaged" not in regbisect(*TOY, command).stderr


def test_a_damaged_memo_counts_as_none():
    memo = Cache().memo("any")
    memo.write_bytes(bytes(5))
    assert Cache().recall(memo, r"\d+") is None


@pytest.mark.parametrize("place", ["outside", "inside"])
def test_an_edited_script_is_not_pooled_with_the_earlier_rounds(place):
    options = folders(a=100, b=100)
    for folder in ("a", "b", "."):
        Path(folder, "bench.sh").write_text("cat cost")
    script = Path("bench.sh" if place == "outside" else "b/bench.sh").absolute()
    command = f"sh {script}" if place == "outside" else "sh bench.sh"
    regbisect("run", *options, "--command", command, "--max-rounds", 2)
    regbisect("resume", "--max-rounds", 4)
    script.write_text("echo 300")
    assert "A script or a library" in regbisect("resume", "--max-rounds", 6, status=2).stderr


def test_a_replaced_library_is_not_pooled_with_the_earlier_rounds():
    options = [*servers(a={}, b={}), *server_options()]
    Path("b/lib/ollama").mkdir(parents=True)
    Path("b/lib/ollama/libggml.so.1").write_text("old")
    regbisect("run", *options, "--max-rounds", 1)
    Path("b/lib/ollama/libggml.so.1").write_text("newer")
    assert "has changed" in regbisect("resume", "--max-rounds", 2, status=2).stderr


POSTS = """
import os, sys, urllib.request
for body in sys.argv[1:]:
    reply = urllib.request.urlopen(os.environ["OLLAMA_HOST"] + "/api/generate", body.encode())
    print("served", reply.status, flush=True)
"""


def record(*bodies, line='exec "$@"'):
    with serving(lambda request: (200, {}, {"done": True})) as url:
        command = [*REGBISECT, "record", "--to", url, "--", sys.executable, "-c", POSTS, *bodies]
        return subprocess.run(["bash", "-c", line, "-", *command], capture_output=True, text=True)


@linux
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_app_is_served_and_recorded_without_a_standard_error(redirection):
    ran = record('{"prompt": "a"}', line=f'exec "$@" {redirection}')
    assert ran.returncode == 0 and "served 200" in ran.stdout
    assert len(scenario.load("recorded.jsonl").requests) == 1


def test_an_app_is_served_on_a_full_disk_and_the_loss_is_told():
    bodies = [json.dumps({"prompt": "a" * size}) for size in (10, 3000, 10)]
    ran = record(*bodies, line='ulimit -f 1; exec "$@"')
    assert ran.stdout.count("served 200") == 3
    assert ran.returncode == 4 and "recorded.jsonl is incomplete" in ran.stderr
    assert len(scenario.load("recorded.jsonl").requests) == 2


@pytest.mark.parametrize("number", ["NaN", "1e999"])
def test_a_body_that_is_no_json_is_served_and_passed_over(number):
    path = Path("recorded.jsonl")
    with (
        serving(lambda request: (200, {}, {"done": True})) as url,
        recording(path, url, 0, print) as recorder,
    ):
        for body in ('{"prompt": "a"}', f'{{"prompt": "b", "seed": {number}}}'):
            reply = httpx.post(f"{recorder.address}/api/generate", content=body, trust_env=False)
            assert reply.status_code == 200
    assert len(scenario.load(str(path)).requests) == 1 and path.stat().st_mode & 0o077 == 0
    assert [remark.kind for remark in recorder.remarks.all()] == ["not_json"]


def test_a_worker_keeps_its_devices_drops_dasks_limits_and_names_the_variables_it_lacks(
    monkeypatch,
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    options = [*folders(a=100, b=300), "--max-rounds", 2]
    printing = 'echo "{\\"gpu\\": $CUDA_VISIBLE_DEVICES, \\"threads\\": ${OMP_NUM_THREADS:-9}}"'
    with cluster() as running:
        running.add("w1", CUDA_VISIBLE_DEVICES="5", OMP_NUM_THREADS="1")
        running.wait()
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
        monkeypatch.setenv("BENCH_MODE", "full")
        ran = regbisect("run", *options, "--command", printing, "--cluster", running.address)
    assert ran.launches[0].outcome.values == {"gpu": 5, "threads": 9}
    assert "`BENCH_MODE`" in ran.warnings["worker_variables"]
    assert variables.differing(variables.digests(), ()) == ()


def test_a_ctrl_c_during_a_finaliser_is_not_lost():
    program = """
import time
from regbisect.cli import failures
failures._prepare_process()
class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt
try:
    Interrupted()
    for _ in range(3000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("stopped")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.strip() == "stopped"
