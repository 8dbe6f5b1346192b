"""The Vulkan layer in the real loader, on Mesa's software device."""

import os
import re
import time
from pathlib import Path

import pytest

from regbisect.execute.probes.vulkan import Layer, Submissions
from tests.support import vulkan
from tests.support.repos import Repo
from tests.support.world import (
    in_new_process,
    linux,
    needs,
    processes,
    regbisect,
    server_options,
    servers,
    stand_in_nvml,
)

has_driver = pytest.mark.skipif(not vulkan.SOFTWARE_DRIVER.exists(), reason="needs lavapipe")
pytestmark = [linux, needs("cc", "glslc"), has_driver, processes, pytest.mark.slow]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return vulkan.build(tmp_path_factory.mktemp("vulkan"))


@pytest.fixture(autouse=True)
def software_device(monkeypatch, isolated):
    monkeypatch.setenv("VK_DRIVER_FILES", str(vulkan.SOFTWARE_DRIVER))


def one_round(program, wait, *options, requests=1, status=0):
    side = vulkan.version("a", wait)
    options = [*vulkan.options(program, requests), "--max-rounds", 1, *options]
    return regbisect("run", "--versions", f"{side},{side}", *options, status=status)


@pytest.mark.alone
def test_the_onset_is_within_2_ms_of_the_submission(program):
    ran = one_round(program, 30, requests=20)
    errors = []
    for launch in ran.launches:
        waits = re.findall(r"waited (\S+) ms", (ran.folder / launch.log).read_text())
        for wait, timing in zip(waits, launch.outcome.timings, strict=True):
            errors.append(timing.values["first_gpu_activity"] - float(wait))
    assert len(errors) == 40 and sum(abs(error) < 2 for error in errors) >= 38
    (source,) = ran.result["onset_sources"]
    assert source["probe"] == "Vulkan layer" and source["is_software"]
    assert "first submitted work to the software device llvmpipe" in ran.stdout
    assert "software device" in ran.warnings["software_device"] and "no_layer" not in ran.warnings
    assert "a Vulkan layer saw it" in (ran.folder / "report.md").read_text()


def test_a_bisection_blames_the_wait_and_not_the_slower_shader(program):
    repo = Repo(files=vulkan.timing(10))
    repo.commit("Slow the shader", vulkan.timing(10, groups=4000))
    culprit = repo.commit("Wait before submitting", vulkan.timing(110, groups=4000))
    repo.idle(1)
    ran = regbisect("bisect", *repo.ends(), *vulkan.options(program), "--no-revert-proof")
    assert ran.blamed == [culprit]
    assert ran.result["culprits"][0]["comparison"]["difference"] == pytest.approx(100, abs=30)
    assert ran.row("ttft")["target_value"] > 1.5 * ran.row("first_gpu_activity")["target_value"]


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [(None, "regbisect[vulkan]"), ("echo 'error: no libc' >&2; exit 1", "no libc"), ("", "load")],
)
def test_without_a_layer_the_server_runs_and_one_line_says_why(
    compiler, reason, program, monkeypatch
):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr("regbisect.execute.probes.vulkan.find_spec", lambda name: None)
    if compiler is not None:
        Path("cc").write_text(f"#!/bin/sh\n{compiler}\n")
        Path("cc").chmod(0o755)
    ran = one_round(program, 1, "--metric", "ttft")
    assert reason in ran.warnings["no_layer"] and ran.row("ttft")["rounds"] == 1


def test_a_layer_that_sees_no_work_gives_way_to_polling(monkeypatch, tmp_path):
    stand_in_nvml(tmp_path, monkeypatch)
    behaviour = {"busy": 0.1, "tokens": 1, "log": "loaded Vulkan backend"}
    options = [*servers(a=behaviour, b=behaviour), *server_options(), "--max-rounds", 1]
    ran = in_new_process("run", *options)
    assert "loader may have passed it over" in ran.warnings["no_layer"]
    assert [source["probe"] for source in ran.result["onset_sources"]] == ["NVML"]
    assert "polling the driver with the NVML probe" in ran.stdout


def test_a_software_driver_alone_makes_no_gpu(cache):
    ran = regbisect("run", *servers(a={}, b={}), *server_options(), "--max-rounds", 1)
    assert ran.result["not_measured"]["first_gpu_activity"] == "no GPU was found on this machine"
    assert not (cache / "builds").exists() and "no_layer" not in ran.warnings


def test_a_server_on_the_cpu_fails_the_calibration():
    options = [*servers(a={}), *server_options()[:2], "--repeat", 1]
    said = regbisect("doctor", "--calibrate", *options, status=4).stderr
    assert "submitted no work to Vulkan" in said


def test_work_that_trails_a_reply_is_not_taken_for_the_next_request():
    file, now = Path("submissions"), time.perf_counter()
    file.write_text("".join(f"{round(1e9 * (now - ago))}\n" for ago in (0.6, 0.3, 0)))
    assert Submissions(file).wait_until_quiet(now + 10) and time.perf_counter() > now + 0.3


def test_the_users_own_layers_stay_on():
    layer, file = Layer(Path("/ours")), Path("/times")
    env = layer.variables(file, {"VK_INSTANCE_LAYERS": "theirs"})
    assert env["VK_INSTANCE_LAYERS"].endswith(f"{os.pathsep}theirs") and "VK_LAYER_PATH" not in env
    env = layer.variables(file, {"VK_INSTANCE_LAYERS": "theirs", "VK_LAYER_PATH": "/own"})
    assert env["VK_LAYER_PATH"] == "/ours:/own"


@pytest.mark.real
def test_real_llama_cpp_gives_an_onset_and_passes_the_calibration(cache, monkeypatch):
    # The layer needs no long reply, and the software device is slow to write one.
    monkeypatch.setattr("regbisect.jobs.tools.calibration._TOKENS", 4)
    server = vulkan.llama_cpp(cache / "shaders")
    Path("one.yaml").write_text("steps: [{generate: Name a river., max_tokens: 2, repeat: 2}]")
    ran = regbisect(
        "run", "--versions", "9222,9222", *server, "--scenario", "one.yaml", "--max-rounds", 1
    )
    assert 0 < ran.row("first_gpu_activity")["target_value"] < ran.row("ttft")["target_value"]
    assert ran.result["setups"][0]["facts"]["Vulkan device"] == "llvmpipe"
    said = regbisect("doctor", "--calibrate", "--versions", 9222, *server, "--repeat", 1).stdout
    assert "software device" in said
