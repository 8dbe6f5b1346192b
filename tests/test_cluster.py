"""Jobs on a real Dask cluster."""

import json
import os
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from regbisect.jobs.cluster import tasks
from regbisect.jobs.lab.turns import Turns
from tests.support.cluster import cluster
from tests.support.repos import BENCH, Repo
from tests.support.world import (
    eventually,
    posix,
    processes,
    regbisect,
    running_in,
    server_options,
    servers,
    start,
)

pytestmark = [posix, processes, pytest.mark.slow]


@pytest.mark.namespace
def test_a_bisection_outlives_a_worker_killed_in_a_build_and_one_in_a_round(tmp_path):
    repo = Repo()
    repo.idle(40)
    culprit = repo.cost("slow", 100)
    repo.idle(20)
    hold = f"mkdir {tmp_path}/$KIND && echo $WORKER > {tmp_path}/$KIND/by && sleep 600; "
    build = f"KIND=build; {hold} echo $WORKER >> {tmp_path}/builders"
    command = f"KIND=round; [ $(wc -l < {tmp_path}/builders) -gt 5 ] && {hold} {BENCH}"
    with cluster("w1", "w2", "w3", "w4", apart=True) as running:
        job = start(
            "bisect",
            *repo.ends(),
            "--build",
            build,
            "--command",
            command,
            "--cluster",
            running.address,
            "--out",
            "out",
        )
        for kind in ("build", "round"):
            by = Path(kind, "by")
            running.workers[
                eventually(lambda by=by: by.exists() and by.read_text().strip(), 90)
            ].kill()
        said = job.communicate(timeout=180)[0]
        assert job.returncode == 0, said
        eventually(lambda: not running_in(tmp_path / "workers"))
    result = json.loads(Path("out/result.json").read_bytes())
    assert [one["target"] for one in result["culprits"]] == [culprit] and result["culprits"][0][
        "revert"
    ]
    assert [one["code"] for one in result["warnings"]].count("worker_lost") == 2
    assert len(result["machines"]) == 2 and len(set(Path("builders").read_text().split())) > 1
    assert len(list(Path("out/logs").glob("0*.log"))) == result["launches"]


def test_alike_workers_share_rounds_and_their_disagreement_is_told():
    command = "echo $(($$ % 2 + $(cat cost) * $([ $WORKER$X = w21 ] && echo 3 || echo 1)))"
    Path("a").mkdir()
    Path("a/cost").write_text("100")
    options = ["--versions", "./a", "--vary", "env.X=0,1", "--command", command, "--max-rounds", 10]
    with cluster("w1", "w2") as running:
        ran = regbisect("run", *options, "--cluster", running.address)
    assert (
        ran.result["machines"].keys() == {"w1", "w2"}
        and "`w1` and `w2` disagree" in ran.warnings["machines_disagree"]
    )
    assert len({(launch.round, launch.machine) for launch in ran.launches}) == len(ran.launches) / 2


def test_no_server_outlives_its_job_and_resume_goes_on_after_a_lost_client_and_scheduler(tmp_path):
    options = [*servers(a={"delay": 0.02}, b={"delay": 0.2}), *server_options(), "--out", "out"]
    with cluster() as running:
        running.add("w1")
        running.wait()
        job = start(
            "run",
            *options,
            "--cluster",
            running.address,
            "--env",
            'BEHAVIOUR={"first": 5}',
            "--max-rounds",
            1,
        )
        eventually(lambda: running_in(tmp_path / "workers"), 60)
        job.kill()
        job.wait()
        eventually(lambda: not running_in(tmp_path / "workers"), 4)
        job = start("resume", "out")
        eventually(lambda: running_in(tmp_path / "workers"), 60)
        running.scheduler.kill()
        assert "scheduler was lost" in job.communicate(timeout=60)[0] and job.returncode == 4
        eventually(lambda: not running_in(tmp_path / "workers"))
    with cluster("w2") as running:
        assert (
            json.loads(regbisect("resume", "out", "--cluster", running.address, "--json").stdout)[
                "launches"
            ]
            == 2
        )


def test_a_builder_with_other_compiler_flags_builds_nothing():
    repo = Repo()
    repo.idle(6)
    culprit = repo.cost("slow", 100)
    repo.idle(6)
    options = [
        "--build",
        "echo $CFLAGS > costs/flags; ln -s costs link",
        "--command",
        "cat link/* | awk '{s += $1} END {print s}'",
    ]
    with cluster() as running:
        running.add("a-builder", "--resources", "builder=1", CFLAGS="0")
        running.add("other-builder", "--resources", "builder=1", CFLAGS="500")
        running.add("w1")
        running.wait()
        ran = regbisect("bisect", *repo.ends(), *options, "--cluster", running.address)
    assert ran.blamed == [culprit] and not Path("workers/other-builder/cache/builds").exists()


def test_a_worker_of_another_version_is_refused_by_name(tmp_path):
    Path("sitecustomize.py").write_text("import regbisect; regbisect.__version__ = '0.0.1'")
    with cluster() as running:
        running.add(
            "old-one", PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
        )
        running.wait()
        said = regbisect(
            "run", *servers(a={}, b={}), *server_options(), "--cluster", running.address, status=4
        ).stderr
        running.add("w1")
        running.wait()
        options = [*servers(a={}, b={}), *server_options(), "--max-rounds", 1]
        ran = regbisect("run", *options, "--cluster", running.address)
    assert "old-one is not used: it has regbisect 0.0.1" in said
    assert "old-one" in ran.warnings["worker_refused"]


def test_a_worker_that_restarts_on_its_port_is_a_new_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = ["--worker-port", str(free.getsockname()[1])]
    hold = f"mkdir {tmp_path}/held && sleep 600; echo 1"
    with cluster() as running:
        running.add("w1", *port)
        running.wait()
        options = [*servers(a={}, b={}), "--command", hold, "--max-rounds", 2]
        job = start("run", *options, "--cluster", running.address)
        eventually(Path("held").exists)
        running.workers["w1"].kill()
        running.workers["w1"].wait()
        running.add("w1", *port)
        said = job.communicate(timeout=90)[0]
    assert job.returncode == 0 and "w1 was lost" in said, said


def test_a_build_is_not_unpacked_during_a_round(monkeypatch):
    unpacked = []
    monkeypatch.setattr(tasks.parcels, "unpack", lambda *given: unpacked.append(given))
    worker = threading.Thread(target=tasks.unpack, args=(None, SimpleNamespace(label=""), "packed"))
    with Turns(lambda event: None).take():
        worker.start()
        worker.join(0.3)
        assert not unpacked
    worker.join()
    assert unpacked


@pytest.mark.real
def test_real_ollama_releases_are_compared_through_a_worker():
    Path("chat.yaml").write_text(
        "steps: [{chat: {messages: 7, lines: 2, words: 6}, max_tokens: 8}]"
    )
    options = [
        "--from",
        "conda",
        "--versions",
        "0.9.0,0.9.6",
        "--model",
        "synthetic",
        "--scenario",
        "chat.yaml",
    ]
    with cluster("w1") as running:
        ran = regbisect("run", *options, "--cluster", running.address)
    assert ran.row("ttft")["verdict"] == "worse" and ran.row("ttft")["ratio"] > 3
    assert len(list(Path("workers/w1/cache/conda").glob("*.json"))) == 2


@pytest.mark.parametrize(
    ("address", "is_told"),
    [("tcp://10.0.0.7:8786", True), ("tls://10.0.0.7:8786", False), ("127.0.0.1:8786", False)],
)
def test_traffic_that_leaves_unencrypted_is_told_before_any_is_sent(address, is_told, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("nothing was sent")

    monkeypatch.setattr("distributed.Client", refuse)
    said = regbisect("run", *servers(a={}, b={}), *server_options(), "--cluster", address, status=4)
    assert "nothing was sent" in said.stderr and ("unencrypted" in said.stderr) == is_told
