"""What `make gpu-check` read on a real H100, with driver 580.178.04."""

import json
import re
from types import SimpleNamespace

import pytest

from benchmarks.gpu_check.__main__ import report
from benchmarks.gpu_check.judging import judge_probe
from regbisect.execute.probes import nvml
from tests.conftest import ROOT

SAVED = json.loads((ROOT / "tests/fixtures/gpu/h100.json").read_text("utf-8"))


def test_the_saved_readings_pass(capsys):
    assert report(SAVED)
    assert capsys.readouterr().out.count("NVML: 21 of 21 intervals hold the start") == 3


class Driver:
    """Says again what the real driver said at the moment `now`."""

    def __init__(self, raw, gives_records):
        self.now = 0
        self._raw = raw
        self._gives_records = gives_records

    @property
    def _said(self):
        earlier = [entry for entry in self._raw if entry["time"] <= self.now]
        return earlier[-1]["said"][0]

    def time(self):
        return self._said["process utilisation"]["stamp"] / 1e6

    def utilisation(self, handle):
        percent = re.search(r"gpu: (\d+)", self._said["utilisation"])[1]
        return SimpleNamespace(gpu=int(percent))

    def records(self, handle, since):
        if not self._gives_records:
            return []
        period = self._said["process utilisation"]
        rates = period["rates"] or {"0": 0}  # The driver names no process for some idle periods.
        return [
            SimpleNamespace(pid=int(pid), timeStamp=period["stamp"], smUtil=rate)
            for pid, rate in rates.items()
        ]


@pytest.mark.parametrize(
    ("name", "gives_records", "held"),
    [
        ("A CUDA kernel", True, 21),
        ("A CUDA kernel", False, 21),
        ("llama.cpp on Vulkan", True, 21),
        ("A short CUDA kernel", True, 21),
        ("A short CUDA kernel", False, 10),
    ],
)
def test_only_the_servers_records_show_all_short_work(
    name, gives_records, held, monkeypatch, capsys
):
    work = SAVED["work"][name]
    probe = work["probes"]["NVML"]
    driver = Driver(probe["raw"], gives_records)
    monkeypatch.setattr(nvml, "time", driver)
    monkeypatch.setattr("pynvml.nvmlDeviceGetUtilizationRates", driver.utilisation)
    monkeypatch.setattr("pynvml.nvmlDeviceGetProcessUtilization", driver.records)
    device = nvml._Device(None, dict.fromkeys(work["pids"], 1), ids_are_ours=True)
    readings = []
    for asked, answered, _, _ in probe["readings"]:
        driver.now = asked
        percent = device.busy(work["pids"])
        readings.append((asked, answered, percent / 100, device.by_process))
    judge_probe("NVML", probe | {"readings": readings}, work["requests"])
    assert f"NVML: {held} of 21 intervals hold the start" in capsys.readouterr().out
