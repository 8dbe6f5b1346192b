"""Device time by kernel: the tracers' formats, the matching of names, and `explain`."""

import gzip
import json
import random
from pathlib import Path

import pytest

from regbisect.domain.launch import Trace
from regbisect.errors import NoProfiler
from regbisect.execute.tracers import ggml, nsight, torch
from regbisect.execute.tracers.tracer import short_name
from regbisect.stats.kernels import HOST, Traces
from tests.support.world import processes, regbisect, server_options, servers

pytestmark = [processes, pytest.mark.slow]

VULKAN = {"log": "loaded Vulkan backend", "tokens": 1}


def traces(before, after, idle=(5, 5), graphs=10):
    """Each kernel has its calls and their milliseconds. Launches vary by 2%."""
    chance = random.Random(0)

    def trace(kernels, idle_ms):
        times = {name: ms * chance.gauss(1, 0.02) for name, (_, ms) in kernels.items()}
        calls = {name: calls for name, (calls, _) in kernels.items()}
        busy = sum(times.values())
        return Trace(calls, times, busy, graphs, whole_ms=busy + idle_ms * chance.gauss(1, 0.02))

    sides = zip((before, after), idle, strict=True)
    return Traces(*([trace(kernels, idle_ms) for _ in range(6)] for kernels, idle_ms in sides))


def risen(both):
    names = both.risen(0.05, 0.01)
    return {kernel.name: kernel.cause for kernel in both.kernels if kernel.name in names}


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ({"MUL_MAT": (100, 50), "ADD": (40, 10)}, {}),
        ({"MUL_MAT": (100, 100), "ADD": (40, 10)}, {"MUL_MAT": "slower"}),
        ({"MUL_MAT": (100, 50), "ADD": (160, 40)}, {"ADD": "more_calls"}),
        ({"MUL_MAT": (100, 50), "ADD": (40, 10), "CPY": (7, 30)}, {"CPY": "new"}),
        ({"GEMM": (100, 50), "ADD": (40, 10)}, {}),
        ({"GEMM": (100, 90), "ADD": (40, 10)}, {"GEMM": "slower"}),
        ({"MUL_MAT": (60, 30), "MUL_MAT_ADD": (40, 30)}, {}),
    ],
)
def test_a_rise_gets_its_cause_and_a_renamed_or_fused_kernel_is_not_new(after, expected):
    assert risen(traces({"MUL_MAT": (100, 50), "ADD": (40, 10)}, after)) == expected


def test_operators_that_leave_the_device_are_told_from_a_slower_host():
    before = {"MUL_MAT": (100, 50), "ROPE": (40, 10)}
    waiting = traces(before, before, idle=(5, 60))
    assert list(waiting.risen(0.05, 0.01)) == [HOST] and not waiting.left_the_device()
    fallen = traces(before, {"MUL_MAT": (100, 50)}, idle=(5, 60))
    assert [kernel.name for kernel in fallen.left_the_device()] == ["ROPE"]


def test_ggml_labels_of_every_age_are_read():
    trace = ggml.read(
        [
            "----------------",
            "Vulkan Timings:",
            "MUL_MAT_VEC m=64 k=256: 2 x 500 us",
            "MUL_MAT_VEC f32 m=64 n=1 k=64: 4 x 250.5 us = 1002 us (0.03 GFLOPS/s)",
            "MUL_MAT q8_0 m=64 n=32 k=64 batch=2: 1 x 1.5e+03 us (1.2 GFLOPS/s)",
            "RMS_NORM_MUL RMS_NORM(64,1,1,1): 25 x 40 us = 1000 us",
            "FLASH_ATTN_EXT dst(64,1,1,1),  q(64,1,1,1),  k(64,256,1,1): 6 x 100 us",
            "Total time: 5102 us.",
            "slot release: id  0 | task 3 | stop processing",
        ]
    )
    assert trace.calls == {"MUL_MAT": 7, "RMS_NORM_MUL": 25, "FLASH_ATTN_EXT": 6}
    assert trace.graphs == 1 and trace.busy_ms == pytest.approx(5.102)


def torch_file(*events):
    keys = ("cat", "name", "ts", "dur")
    rows = [dict(zip(keys, event, strict=True), tid=1, args={"id": 1}) for event in events]
    file = Path("rank0.pt.trace.json.gz")
    file.write_bytes(gzip.compress(json.dumps({"traceEvents": [{"ph": "M"}, *rows]}).encode()))
    return file


def test_a_torch_profile_gives_its_kernels_or_else_the_own_time_of_its_operators():
    operators = [("cpu_op", "aten::linear", 0, 5000), ("cpu_op", "aten::mm", 1000, 3000)]
    on_cpu = torch.read(torch_file(*operators))
    assert on_cpu.times == {"aten::linear": 2, "aten::mm": 3} and on_cpu.is_on_cpu
    kernels = [("kernel", f"void at::gemm<{size}>(float*)", size, 2000) for size in (0, 1000)]
    on_gpu = torch.read(torch_file(*operators, *kernels))
    assert (on_gpu.times, on_gpu.busy_ms, on_gpu.is_on_cpu) == ({"gemm": 4}, 3, False)


def test_a_damaged_or_empty_profile_says_so():
    file = torch_file()
    file.write_bytes(file.read_bytes()[:-12])
    with pytest.raises(NoProfiler, match="damaged"):
        torch.read(file)
    with pytest.raises(NoProfiler, match="no CUDA kernels"):
        nsight.read(Path("empty.sqlite"))


def test_templates_and_the_numbers_of_generated_kernels_are_no_part_of_a_name():
    assert short_name("void rms_norm_f32<1024, true>(float const*, std::pair<int, int>)") == (
        "rms_norm_f32"
    )
    assert short_name("triton_poi_fused_mul_silu_12") == "triton_poi_fused_mul_silu"


def explained(old, new):
    regbisect("run", *servers(a=old, b=new), *server_options(), "--metric", "ttft")
    return regbisect("explain", "--only", "kernels")


@pytest.mark.pictures
def test_explain_names_and_draws_the_slower_kernel():
    old = VULKAN | {"kernels": {"MUL_MAT f32 m=64": [10, 1000], "ADD": [5, 200]}}
    new = VULKAN | {"kernels": {"MUL_MAT q4_0 m=64": [10, 15000], "ADD": [5, 200]}}
    ran = explained(old, new)
    (kernel,) = ran.result["explanation"]["kernels"]
    assert (kernel["name"], kernel["before_ms"], kernel["after_ms"]) == ("MUL_MAT", 10, 150)
    assert "slower calls" in ran.stdout and (ran.folder / "kernels.png").exists()


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("loaded CPU backend", "the logs name none"),
        ("loaded CUDA backend", "nsys is not installed"),
        ("loaded Vulkan backend", "printed no Vulkan timings"),
    ],
)
def test_without_a_tracer_one_line_says_why(log, reason, monkeypatch):
    monkeypatch.setattr("regbisect.execute.tracers.nsight.shutil.which", lambda *_, **__: None)
    ran = explained({"log": log}, {"log": log, "delay": 0.06})
    assert reason in ran.result["explanation"]["absent"]["kernels"]
