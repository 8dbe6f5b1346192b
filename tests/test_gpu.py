"""The real nvidia-ml-py on a stand-in library, driven by a server with a known delay."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.support.repos import Repo
from tests.support.world import (
    SERVER,
    in_new_process,
    linux,
    needs,
    processes,
    regbisect,
    server_options,
    servers,
    stand_in_nvml,
)

pytestmark = [linux, needs("cc"), processes, pytest.mark.slow]


@pytest.fixture(autouse=True)
def gpu(tmp_path, monkeypatch):
    stand_in_nvml(tmp_path, monkeypatch)


def one_round(behaviour, *options, requests=1):
    targets = servers(a=behaviour, b=behaviour)
    return in_new_process(
        "run", *targets, *server_options(requests=requests), "--max-rounds", 1, *options
    )


def test_the_interval_holds_the_true_onset():
    ran = one_round({"delay": 0.3, "busy": 0.05, "tokens": 1}, requests=20)
    replies = [reply for launch in ran.launches for reply in launch.outcome.timings]
    held = [low <= 300 <= high for low, high in (reply.gpu_onset_ms for reply in replies)]
    assert "probe_disqualified" not in ran.warnings
    assert len(held) == 40 and sum(held) >= 38
    for outcome in (launch.outcome for launch in ran.launches):
        assert 200 <= outcome.gauges["gpu_resolution_ms"] < 300
        assert outcome.values["first_gpu_activity"] == pytest.approx(300, abs=60)
        assert outcome.values["vram"] == 2000 and outcome.values["vram_growth"] == 0
        assert max(outcome.timeline.columns["gpu_busy"]) > 10
        assert outcome.values["throughput"] > 2  # our waits for an idle GPU are not in it


def test_a_few_milliseconds_of_work_have_an_onset():
    ran = one_round({"delay": 0.3, "busy": 0.006, "tokens": 1}, requests=4)
    assert "probe_disqualified" not in ran.warnings
    assert ran.row("first_gpu_activity")["target_value"] == pytest.approx(300, abs=150)


def test_a_bisection_blames_the_delay_and_not_the_slower_kernel():
    def behaviour(delay, busy):
        return {"behaviour.json": json.dumps({"delay": delay, "busy": busy, "tokens": 1})}

    repo = Repo(files=behaviour(0.05, 0.05))
    repo.commit("Slow the kernels", behaviour(0.05, 0.5))
    culprit = repo.commit("Dawdle first", behaviour(0.85, 0.5))
    options = ["--metric", "first_gpu_activity", "--no-revert-proof"]
    ran = in_new_process("bisect", *repo.ends(), *server_options(), *options)
    assert ran.blamed == [culprit] and "gpu_metric_lost" not in ran.warnings


def test_builds_that_run_on_the_cpu_are_followed_by_ttft(monkeypatch):
    monkeypatch.setenv("GPU_LOST", "1")
    Path("schedule").write_bytes(bytes(16) + b"\1" + bytes(7))
    repo = Repo(files={"behaviour.json": json.dumps({"log": "loaded CPU backend"})})
    culprit = repo.commit(
        "Dawdle", {"behaviour.json": json.dumps({"log": "loaded CPU backend", "delay": 0.1})}
    )
    ran = in_new_process(
        "bisect", *repo.ends(), *server_options(), "--metric", "first_gpu_activity"
    )
    assert ran.blamed == [culprit] and {"gpu_metric_lost", "gpu_unused"} <= ran.warnings.keys()


@pytest.mark.parametrize(
    ("trouble", "reason"), [("GPU_PINNED", "never idle"), ("GPU_LOST", "probe failed")]
)
def test_trouble_with_the_gpu_costs_only_its_metric(trouble, reason, monkeypatch):
    monkeypatch.setenv(trouble, "1")
    ran = one_round({"busy": 0.05})
    assert reason in ran.result["not_measured"]["first_gpu_activity"]
    assert ran.row("ttft")["target_value"] < 500


@pytest.mark.parametrize(
    ("behaviour", "late", "reason"),
    [
        ({"busy": 0.1, "tokens": 2, "per_token": 1}, 700, "only after the first token"),
        ({}, 0, "no GPU activity while the server generated"),
    ],
)
def test_readings_that_cannot_be_true_disqualify_the_probe(behaviour, late, reason, monkeypatch):
    monkeypatch.setenv("GPU_LATE_MS", str(late))
    ran = one_round(behaviour)
    warning = ran.warnings["probe_disqualified"]
    assert reason in warning and "runs on the CPU" in warning and "2 launches" in warning
    assert reason in ran.stdout and reason in ran.result["not_measured"]["first_gpu_activity"]
    for outcome in (launch.outcome for launch in ran.launches):
        assert "first_gpu_activity" not in outcome.values | outcome.by_request
        assert "ttft" in outcome.values


def calibrate(behaviour, status):
    options = [*servers(a=behaviour), *server_options()[:2], "--repeat", 1]
    return in_new_process("doctor", "--calibrate", *options, status=status)


def test_calibration_finds_the_delays_beside_a_busy_desktop(monkeypatch):
    monkeypatch.setenv("GPU_DESKTOP", "30")
    shown = calibrate({"busy": 0.1, "tokens": 1}, status=0).stdout
    rows = re.findall(r"(?m)^ *(\d+) +([\d.]+) +([-+]\d+) ", shown)
    assert [int(delay) for delay, _, _ in rows] == [0, 200, 400, 800]
    for delay, measured, error in (map(float, row) for row in rows):
        assert abs(error) < 200 and measured - delay == pytest.approx(error, abs=1)
    assert "The NVML probe passes" in shown
    assert int(re.search(r"resolution is (\d+) ms", shown)[1]) > 200  # the stand-in's window


def test_calibration_says_when_there_is_no_gpu_to_read(monkeypatch):
    monkeypatch.setenv("GPU_REFUSED", "3")
    assert "no GPU that this user may read" in calibrate({}, status=4).stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--calibrate"], "Name the server"),
        (["--versions", "./a"], "go with --calibrate"),
        (["--calibrate", "--versions", "./a,./b"], "one version"),
        (["--calibrate", "--versions", "./a", "--save", "raw.json"], "Give one"),
    ],
)
def test_calibration_refuses_options_that_cannot_work(options, complaint):
    assert complaint in regbisect("doctor", *options, status=2).stderr


def test_claims_stand_beside_what_the_driver_sees(monkeypatch):
    monkeypatch.setenv("GPU_HOT", "2")
    ran = one_round({"busy": 0.2, "loaded": [{"size": 5e9, "size_vram": 4e9}]}, "--metric", "ttft")
    assert (
        "claims 4,000 MB of GPU memory; the driver sees 2,000 MB" in ran.warnings["claim_mismatch"]
    )
    assert {"layers_on_cpu", "throttling"} <= ran.warnings.keys()


def test_doctor_tries_the_probe_and_saves_readings(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{Path('no.sock').absolute()}")
    assert "NVML: works" in in_new_process("doctor", "--save", "raw.json", "--time", "0.2").stdout
    first = json.loads(Path("raw.json").read_text().splitlines()[0])
    assert first["probe"] == "NVML" and len(first["raw"]) == 2


def test_another_server_with_a_model_gets_a_warning_and_is_left_running():
    Path("llama-server").symlink_to(shutil.which("sleep"))
    with subprocess.Popen(["./llama-server", "60"]) as theirs:
        warnings = one_round({}, "--metric", "ttft", "--beside-server").warnings
        assert theirs.poll() is None
        theirs.kill()
    assert "may hold the GPU" in warnings["other_server"]


READ = """
import json, os, struct, time
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.probes.nvml import Nvml

watch, pids, seen = GpuWatch([Nvml()], keep_samples=True), [os.getpid()], {}
for state, seconds in ("idle", 0), ("working", 99), ("idle again", 0):
    with open("schedule", "wb") as schedule:
        now = time.monotonic()
        schedule.write(struct.pack("ddq", now - seconds, now + seconds, *pids))
    for _ in range(3):
        memory, seen[state] = watch.memory(pids), watch.poll(pids)
        time.sleep(0.11)
    seen[state] = watch.poll(pids)
seen |= {"gpus": len(watch.probe.gpus), "why": watch.why_no_activity}
print(json.dumps(seen | vars(memory)))
"""
CLEAR = {"idle": 0, "working": 1, "idle again": 0, "used_mb": 2000}


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"DESKTOP": 30}, CLEAR | {"estimated": False}),
        ({"DESKTOP": 30, "OLD": 1}, {"idle": 0.3, "working": 1}),
        ({"DESKTOP": 30, "HOST_IDS": 1}, {"working": 1}),
        ({"DESKTOP": 30, "HOST_IDS": 2}, {"working": 1, "used_mb": 2000, "estimated": True}),
        ({"NO_SIZES": 1}, CLEAR | {"estimated": True}),
        ({"REFUSED": 1}, CLEAR | {"gpus": 1}),
        ({"MIG": 1}, CLEAR),
        ({"MIG": 2}, {"working": None, "used_mb": 2000}),
        ({"CAPPED": 2, "HOT": 1}, {"throttled": False}),
    ],
    ids=lambda case: "+".join(f"{key}={case[key]}" for key in case if key.isupper()),
)
def test_nvml_on_other_machines(machine, expected, monkeypatch):
    """In a process of its own, since the loader reads LD_LIBRARY_PATH only at the start."""
    for name, value in machine.items():
        monkeypatch.setenv(f"GPU_{name}", str(value))
    seen = json.loads(subprocess.check_output([sys.executable, "-c", READ]))
    assert {key: seen[key] for key in expected} == expected
    assert ("MIG" in seen["why"]) == (seen["working"] is None)


SHORT_CHECK = """
from pathlib import Path
from benchmarks.gpu_check import jobs, work
from benchmarks.gpu_check.__main__ import Readings
from benchmarks.gpu_check.recording import record

readings = Readings(Path("readings.json"))
readings.take("work", "A kernel", lambda: record(work.cuda_kernel(), 1))
readings.take("work", "A server", lambda: record(work.llama_cpp(None, {}), 1))
readings.take("jobs", "Nsight", jobs.name_the_kernel)
"""


def test_the_hardware_check_passes_on_stand_ins_and_fails_readings_that_lag(monkeypatch):
    monkeypatch.setenv("PATH", str(SERVER.parent), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    source, file = SERVER.with_name("cuda.c"), Path("readings.json")

    def replay():
        command = [sys.executable, "-m", "benchmarks.gpu_check", "--replay", file]
        return subprocess.run(command, capture_output=True, text=True)

    subprocess.run(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", source], check=True)
    subprocess.run([sys.executable, "-c", SHORT_CHECK], check=True)
    ran = replay()
    assert ran.returncode == 0 and "3 of 3 intervals hold" in ran.stdout, ran.stdout + ran.stderr
    assert "`explain` names [('spin', " in ran.stdout
    assert "A server: it comes with the kit" in ran.stdout.partition("Not checked")[2]

    saved = json.loads(file.read_text())
    kernel = saved["work"]["A kernel"]
    for request in kernel["requests"]:
        assert request["began"] - request["sent"] == pytest.approx(request["delay"], abs=0.15)
    nvml = kernel["probes"]["NVML"]
    rates = [entry["said"][1]["process utilisation"]["rates"] for entry in nvml["raw"]]
    assert any(rate.get(str(kernel["pids"][0])) for rate in rates)

    for reading in nvml["readings"]:
        if reading[0] < kernel["requests"][0]["sent"]:
            reading[2] = 0.0  # The server's warm-up would move into the first request.
        reading[:2] = reading[0] + 0.4, reading[1] + 0.4
    file.write_text(json.dumps(saved))
    ran = replay()
    assert ran.returncode == 1 and "0 of 3 intervals hold" in ran.stdout
