"""Onset detection, and each probe on data in its platform's format. The values are invented."""

import ctypes
import math
import plistlib
import struct
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.metrics import GPU_ONSET, METRICS
from regbisect.domain.result import Setup
from regbisect.errors import MachineError
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.probes import nvml, onset, windows
from regbisect.execute.probes.amdgpu import Amdgpu
from regbisect.execute.probes.apple import Apple
from regbisect.execute.probes.fdinfo import Fdinfo
from regbisect.execute.probes.onset import Sample
from regbisect.execute.probes.probe import Memory
from regbisect.execute.sampler import Sampler
from regbisect.findings import caveats
from regbisect.jobs.tools.calibration import Calibration
from regbisect.stats.scale import Scale
from tests.support.world import eventually, posix


@pytest.fixture
def clock(monkeypatch):
    """Each reading of a counter comes one second after the last."""
    ticks = iter(range(1, 1000))
    monkeypatch.setattr("regbisect.execute.probes.probe.perf_counter", lambda: next(ticks))


@given(
    st.floats(0, 1), st.floats(0.03, 1.5), st.sampled_from([1 / 6, 0.2, 0.5, 1]), st.floats(0, 1)
)
def test_the_interval_holds_the_onset_whatever_the_window(delay, length, window, phase):
    start, end = 2 + delay, 2 + delay + max(length, window / 5)

    def reading(now):
        closed = math.floor(now / window - phase) * window + phase * window
        return round(max(0, min(closed, end) - max(closed - window, start)) / window, 2)

    samples = [Sample(at / 100, at / 100 + 1e-4, reading(at / 100)) for at in range(800)]
    lag = onset.lag(samples, nvml.WINDOW)
    low, high = onset.onset(samples, 2, end, lag, windowed=True)
    assert low <= delay <= high and high - low <= lag + 0.011


def test_onset_is_unknown_without_an_idle_baseline_or_without_activity():
    def on(busy):
        return onset.onset([Sample(at, at, busy) for at in range(9)], 2.5, 5, 0.2, windowed=True)

    assert (on(1), on(0.01)) == (onset.NOT_IDLE, onset.NOT_SEEN)


@pytest.mark.parametrize(
    ("readings", "found"),
    [
        ([0, 0, 0, 0.02, 0, 0], (0.3, 1.5)),
        ([0, 0, 0.02, 0, 0.6, 0], (1.3, 2.5)),
        ([0.01, 0.01, 0, 0.02, 0, 0], onset.NOT_SEEN),
    ],
    ids=["faint work", "a flicker before plain work", "a restless desktop"],
)
def test_faint_work_counts_only_on_a_gpu_that_rests_at_zero(readings, found):
    samples = [Sample(at, at, busy) for at, busy in enumerate(readings)]
    assert onset.onset(samples, 1.5, 4, 0.2, windowed=True) == pytest.approx(found)


def test_faint_work_is_waited_out_and_a_restless_desktop_is_not():
    def rests(asked, busy):
        return onset.is_at_rest(Sample(asked, asked, busy), 10, 0.2, windowed=True)

    assert rests(10.3, 0) and rests(10.5, 0.02)
    assert not (rests(10.1, 0) or rests(10.3, 0.02) or rests(10.5, 0.3))


def test_nvmls_share_of_a_process_is_of_one_period_even_after_a_pause(monkeypatch):
    """A desktop draws once, and the server works for a fifth of a second, much later."""
    clock, start, period = SimpleNamespace(now=0), 1_700_000_000_000_000, 200_000
    work = {1: (2, 30), 50: (7, 40)}  # Each period has a process and its percentage.

    def records(handle, since):
        ended = range(clock.now // period + 1)
        asked = [number for number in ended if start + number * period > since]
        return [
            SimpleNamespace(pid=pid, timeStamp=start + number * period, smUtil=rate // len(asked))
            for number, (pid, rate) in work.items()
            if number in asked
        ]

    monkeypatch.setattr(nvml, "time", SimpleNamespace(time=lambda: (start + clock.now) / 1e6))
    monkeypatch.setattr("pynvml.nvmlDeviceGetProcessUtilization", records)
    monkeypatch.setattr("pynvml.nvmlDeviceGetUtilizationRates", lambda _: SimpleNamespace(gpu=50))
    device, readings = nvml._Device(None, {2: 1, 7: 1}, ids_are_ours=True), []
    for now in range(0, 60 * period, period // 10):
        clock.now = now
        readings.append(device.busy([7]))
    assert (readings[499], readings[500], readings[-1]) == (0, 40, 0)


def test_a_turn_to_another_figure_is_not_the_end_of_a_window():
    def sample(at):
        own = at >= 130
        return Sample(at / 100, at / 100, at // 100 % 2 / 2 + 0.3 * (not own), basis=own)

    assert onset.lag([*map(sample, range(500))], nvml.WINDOW) == pytest.approx(1.05)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def card(number, vendor, **files):
    for name, text in ({"vendor": vendor, "device": "0x744c"} | files).items():
        write(f"sys/class/drm/card{number}/device/{name}", f"{text}\n")


def opened(pid, descriptor, device, info=""):
    write(f"proc/{pid}/fdinfo/{descriptor}", f"pos:\t0\nflags:\t02100002\n{info}")
    link = Path(f"proc/{pid}/fd/{descriptor}")
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(device)


@posix
def test_fdinfo_amd(clock, tmp_path):
    def client(engines):
        info = "drm-driver:\tamdgpu\ndrm-client-id:\t57\ndrm-pdev:\t0000:0c:00.0\n"
        info += f"drm-memory-vram:\t1000 KiB\n{engines}"
        for pid, descriptor in ((7, 3), (7, 4), (8, 3)):
            opened(pid, descriptor, "/dev/dri/renderD128", info)
        return probe.busy([7, 8])

    card(0, "0x1002", mem_info_vram_total=8_000_000, mem_info_vram_used=3_000_000)
    opened(9, 3, "/dev/dri/renderD128", "drm-client-id:\t1\ndrm-engine-gfx:\t999999999999 ns\n")
    probe = Fdinfo(tmp_path)
    assert client("") == 0  # engines are left out while they are zero
    assert client("drm-engine-dma:\t900000000 ns\n") == 0
    assert client("drm-engine-compute:\t250000000 ns\n") == 0.25
    assert client("drm-engine-compute:\t200000000 ns\n") == 0
    assert client("drm-engine-compute:\t250000000 ns\n") == 0
    assert (probe.memory([7, 8]).used_mb, probe.memory([7, 8]).free_mb) == (1.024, 5)


@posix
def test_fdinfo_intel_xe(clock, tmp_path):
    def client(cycles, total):
        info = f"drm-driver:\txe\ndrm-client-id:\t3\ndrm-cycles-ccs:\t{cycles}\n"
        info += f"drm-total-cycles-ccs:\t{total}\ndrm-engine-capacity-ccs:\t4\n"
        info += "drm-total-vram0:\t2 MiB\n"
        opened(7, 3, "/dev/dri/renderD128", info)
        return probe.busy([7])

    card(0, "0x8086")
    probe = Fdinfo(tmp_path)
    assert [client(500, 1000), client(500, 2000), client(2500, 3000)] == [0, 0, 0.5]
    assert probe.vendor == "intel" and probe.memory([7]).used_mb == 2.097152


@posix
@pytest.mark.parametrize(
    "keys",
    [
        ("drm-memory-vram", "drm-memory-gtt"),
        ("drm-resident-vram", "drm-resident-gtt", "drm-memory-gtt", "drm-total-gtt"),
        ("drm-total-local0", "drm-total-system0"),
    ],
)
def test_fdinfo_counts_an_integrated_gpus_shared_memory_once(keys, tmp_path):
    card(0, "0x1002")
    shared = "".join(f"{key}:\t9000 KiB\n" for key in keys[1:])
    opened(7, 3, "/dev/dri/renderD128", f"drm-client-id:\t1\n{keys[0]}:\t1000 KiB\n{shared}")
    memory = Fdinfo(tmp_path).memory([7])
    assert (memory.used_mb, memory.shared_mb) == (10.24, 9.216)


@pytest.mark.parametrize("period", [0.03, 1.5])
def test_amds_window_is_measured_and_not_taken_from_nvidia(period):
    samples = [Sample(at / 100, at / 100, at // round(100 * period) % 2) for at in range(800)]
    assert period <= onset.lag(samples, Amdgpu.window) <= 1.05 * (period + 0.011)


@posix
def test_rocm_falls_back_from_fdinfo_to_sysfs_and_leaves_a_sleeping_card_alone(tmp_path):
    card(0, "0x1002", gpu_busy_percent=40)
    card(1, "0x1002", gpu_busy_percent=99, **{"power/runtime_status": "suspended"})
    opened(7, 3, "/dev/kfd")
    write("sys/class/kfd/kfd/proc/7/vram_4660", "3000000\n")
    write("sys/class/kfd/kfd/proc/8/vram_4660", "9000000\n")
    watch = GpuWatch([Fdinfo(tmp_path), Amdgpu(tmp_path)], keep_samples=False)
    assert (watch.poll([7]), watch.memory([7]).used_mb, watch.probe.name) == (
        0.4,
        3,
        "amdgpu sysfs",
    )


def test_windows_counters(clock):
    luid = "luid_0x00000000_0x0001A2F4_phys_0"
    readings = {
        windows.RUNNING_TIME: [],
        windows.DEDICATED_USAGE: [(f"pid_73_{luid}", 5_000_000), (f"pid_731_{luid}", 1)],
        windows.SHARED_USAGE: [],
    }
    probe = windows.Windows(
        lambda path: lambda: readings[path], lambda: ["Intel(R) UHD", "AMD Radeon RX 7900 XTX"]
    )

    def engines(**ticks):
        readings[windows.RUNNING_TIME] = [
            (f"pid_731_{luid}_eng_0_engtype_3D", 10**9),
            *((f"PID_73_{luid}_eng_6_engtype_{name} 0", value) for name, value in ticks.items()),
        ]
        return probe.busy([73])

    assert [
        engines(),
        engines(Copy=10**7),
        engines(Compute=5 * 10**6),
        engines(Compute=5 * 10**6),
    ] == [0, 0, 0.5, 0]
    assert (probe.vendor, probe.memory([73]).used_mb) == ("amd", 5)
    readings[windows.SHARED_USAGE] = [(f"pid_73_{luid}", 40_000_000), (f"pid_7_{luid}", 1)]
    assert (probe.memory([73]).used_mb, probe.memory([73]).shared_mb) == (45, 40)
    assert ctypes.sizeof(windows._RawItem) == 48  # PDH_RAW_COUNTER_ITEM_W on 64-bit Windows


def test_apple_registry(clock):
    times = iter([100, 100, 400_000_100])

    def ioreg(kind):
        if kind == "AGXAccelerator":
            return plistlib.dumps([{"model": "Apple M2"}])
        usage = [{"API": "Metal", "accumulatedGPUTime": next(times)}, {"accumulatedGPUTime": 7}]
        return plistlib.dumps(
            [
                {
                    "IORegistryEntryID": 1,
                    "IOUserClientCreator": "pid 48, ollama",
                    "AppUsage": usage,
                },
                {"IORegistryEntryID": 2, "IOUserClientCreator": "pid 48, ollama", "AppUsage": []},
                {
                    "IORegistryEntryID": 3,
                    "IOUserClientCreator": "pid 481, Safari",
                    "AppUsage": [{"accumulatedGPUTime": 9 * 10**9}],
                },
            ]
        )

    probe = Apple(ioreg)
    assert [probe.busy([48]) for _ in range(3)] == pytest.approx([0, 0, 0.4])
    assert probe.gpus == ("Apple M2",) and "unified" in probe.memory([48]).why_absent


def apple(on_poll):
    def ioreg(kind):
        if kind == "AGXAccelerator":
            return plistlib.dumps([{"model": "Apple M2"}])
        on_poll()
        return b""

    return Apple(ioreg)


@posix
def test_the_programs_that_a_probe_starts_count_towards_its_cost():
    burn = [sys.executable, "-S", "-c", "import time\nwhile time.process_time() < 0.1: pass"]
    watch = GpuWatch([apple(lambda: subprocess.run(burn, check=True))], keep_samples=True)
    for _ in range(4):
        watch.poll([48])
    assert watch.interval > 1.5


def test_the_length_of_a_call_counts_towards_the_resolution():
    watch = GpuWatch([apple(lambda: time.sleep(0.1))], keep_samples=True)
    watch.poll([48])
    assert watch.resolution() >= watch.interval + 0.2


def test_the_pause_that_polls_really_have_counts_towards_the_resolution():
    watch = GpuWatch([apple(lambda: None)], keep_samples=True)
    watch.poll([48])
    time.sleep(0.3)
    watch.poll([48])
    assert watch.resolution() >= 0.3


def test_activity_and_memory_share_one_limit_on_their_cost(monkeypatch):
    spent = []
    monkeypatch.setattr("regbisect.execute.gpu.cpu_seconds", lambda: sum(spent))
    probe = apple(lambda: spent.append(0.004))
    probe.memory = lambda pids: spent.append(0.01) or Memory(5)
    watch = GpuWatch([probe], keep_samples=False)
    for _ in range(99):
        watch.poll([48])
        watch.memory([48])
    assert 0.004 / watch.interval + 0.01 / watch.memory_interval == pytest.approx(0.02, rel=0.01)


def test_costly_memory_is_not_read_for_every_row(monkeypatch):
    reads, polls = [], []
    monkeypatch.setattr("regbisect.execute.gpu.cpu_seconds", lambda: 9 * len(reads))
    probe = apple(None)
    probe.busy = lambda pids: polls.append(pids) or 0
    probe.memory = lambda pids: reads.append(pids) or Memory(5)
    with Sampler(list, GpuWatch([probe], keep_samples=False), 0) as sampler:
        eventually(lambda: len(polls) > 6)
    assert len(reads) == 1 and set(sampler.timeline().columns["vram"]) == {5}


@pytest.mark.parametrize(("footprint", "megabytes"), [(9 * 10**9, 9000), (10**6, 70)])
def test_on_a_mac_memory_includes_metals_buffers(footprint, megabytes, monkeypatch):
    def proc_pid_rusage(pid, flavour, usage):
        assert (pid, flavour) == (48, 0)
        # An id, five counters, the wired and the resident size, the footprint, and two times.
        struct.pack_into("16s5Q2QQ2Q", usage, 0, b"id", *range(7), footprint, 1, 2)

    library = SimpleNamespace(proc_pid_rusage=proc_pid_rusage)
    monkeypatch.setattr("regbisect.execute.probes.apple._libproc", lambda: library)
    server = SimpleNamespace(pid=48, memory_info=lambda: SimpleNamespace(rss=70 * 10**6))
    sampler = Sampler(lambda: [server], GpuWatch([], keep_samples=False), 0)
    sampler.find_processes()
    assert sampler.memory() == {"rss": megabytes}


def test_a_slow_probe_is_polled_no_faster_than_its_interval():
    polls = []
    probe = apple(None)
    probe.interval, probe.busy = 0.2, lambda pids: polls.append(time.perf_counter()) or 0.5
    with Sampler(list, GpuWatch([probe], keep_samples=False), 0) as sampler:
        eventually(lambda: len(polls) > 2)
    assert min(later - earlier for earlier, later in pairwise(polls)) > 0.15
    busy = sampler.timeline().columns["gpu_busy"]
    assert set(busy[busy.index(50) :]) == {50}  # rows between two polls hold the last reading


def test_one_throttled_reading_is_no_throttling_and_the_peak_keeps_its_shared_part():
    readings = iter([Memory(90, None, True, shared_mb=80), Memory(10, None, True, shared_mb=5)])
    probe = apple(None)
    probe.memory = lambda pids: next(readings)
    sampler = Sampler(list, GpuWatch([probe], keep_samples=False), 0)
    sampler.memory()
    assert sampler.gauges == {"shared_vram_mb": 80}
    sampler.memory()
    assert sampler.gauges == {"shared_vram_mb": 80, "throttled": 1}


@pytest.mark.parametrize(
    ("measured", "gauges", "warned"),
    [
        (4000, {"shared_vram_mb": 3800}, False),  # integrated
        (9000, {"shared_vram_mb": 5000}, False),  # the CPU's layers, pinned
        (9000, {"shared_vram_mb": 1000}, True),
        (2000, {"shared_vram_mb": 1000}, True),
        (2000, {"vram_estimated": 1}, False),
    ],
)
def test_a_claim_may_leave_out_shared_memory(measured, gauges, warned):
    gauges |= {"claimed_vram_mb": 4000}
    setup = Setup("a", None, launches=1, values={"vram": measured}, facts={}, gauges=gauges)
    assert [found.code for found in caveats._gpu([(None, setup)])] == ["claim_mismatch"] * warned


def test_a_claim_may_leave_out_cudas_own_memory():
    """Ollama 0.17.0 gave these figures on an H100."""
    gauges = {"claimed_vram_mb": 62}
    setup = Setup("a", None, launches=1, values={"vram": 755}, facts={}, gauges=gauges)
    assert not list(caveats._gpu([(None, setup)]))


@pytest.mark.parametrize(
    ("found", "output", "objects"),
    [
        ((0.0, 0.25), 0.03, False),  # the window ended long after the first token
        ((0.04, 0.29), 0.03, False),  # within one poll
        ((0.06, 0.31), 0.03, True),
        (onset.NOT_SEEN, 0.03, True),
        (onset.NOT_SEEN, None, False),  # an empty reply needs no work
        (onset.NOT_IDLE, 0.03, False),
    ],
)
def test_the_self_check_allows_for_the_resolution(found, output, objects):
    assert bool(onset.objection(found, output, slack=0.02)) == objects


@pytest.mark.parametrize(
    ("interval", "why", "complaint"),
    [((100, 350), "", "before the request was sent"), ((700, 950), "it is late", "it is late")],
)
def test_a_calibration_fails_an_early_or_a_late_probe_and_shows_its_error(interval, why, complaint):
    values = {"ttft": 450, "first_gpu_activity": sum(interval) / 2}
    timing = Timing("400 ms", 0, values, gpu_onset_ms=interval)
    outcome = Outcome(absent={"first_gpu_activity": why} if why else {}, timings=(timing,))
    measured = Calibration("NVML", "0.9.0", outcome)
    assert measured.table()[1].rows[0][2] == f"{sum(interval) / 2 - 400:+.0f}"
    with pytest.raises(MachineError, match=complaint):
        measured.verdict()


def test_one_stall_of_the_probe_does_not_make_a_large_change_the_same():
    def side(*resolutions):
        return [Outcome({GPU_ONSET: 1}, gauges={"gpu_resolution_ms": ms}) for ms in resolutions]

    sides = [side(240, 1070, 240), side(260, 260, 240)]
    assert Scale.fit(METRICS[GPU_ONSET], 0.05, sides).margin == 260


def test_a_launch_that_ends_before_the_first_reading_still_has_its_memory():
    with Sampler(lambda: [psutil.Process()], GpuWatch([], keep_samples=False), 0) as sampler:
        pass
    assert sampler.peaks["rss"] > 1 and "vram" in sampler.absent
