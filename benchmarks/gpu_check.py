"""Checks NVML and nsys against real kernels. It needs an NVIDIA driver, nsys and git.

First it runs kernels after known delays, saves the readings, and judges the onsets from the saved
file alone, so that the file can serve as a test fixture. Then it bisects a generated history,
and has Nsight Systems name a kernel that got slower.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, stdev

import psutil

from benchmarks.workbench import workbench
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.probes import onset
from regbisect.execute.probes.nvml import WINDOW, Nvml
from regbisect.execute.probes.probe import Unavailable
from regbisect.execute.sampler import Sampler
from regbisect.servers.client import connect

SERVER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("gpu_server.py").absolute())]
DELAYS = (0.0, 0.3, 0.6)
KERNEL = 0.25  # seconds: it shows in the longest window, and trips no display's watchdog
FEWEST_HELD = 0.9  # of the intervals; one can miss when the system holds up a process


class Recording(GpuWatch):
    """Keeps every reading, and what the driver said whenever that changed."""

    def __init__(self, probe):
        super().__init__([probe], keep_samples=True)
        self.readings, self.raw = [], []

    def poll(self, pids):
        asked, busy = time.perf_counter(), super().poll(pids)
        if busy is not None:
            self.readings.append((asked, time.perf_counter(), busy, self.probe.basis))
            said = self.probe.raw(pids)
            if not self.raw or self.raw[-1]["devices"] != said:
                self.raw.append({"time": asked, "devices": said})
        return busy


def record(repeat):
    try:
        probe = Nvml()
    except Unavailable as error:
        sys.exit(f"This check needs an NVIDIA GPU: {error}.")
    watch, requests = Recording(probe), []
    with subprocess.Popen([*SERVER, "0"], stdout=subprocess.PIPE) as server:
        try:
            if not (greeting := server.stdout.readline()):
                sys.exit("The server could not run its kernel; the reason is above.")
            port, pid = map(int, greeting.split())
            with Sampler(lambda: [psutil.Process(pid)], watch, 0), connect(port, 30) as client:
                for delay in DELAYS * repeat:
                    watch.wait_until_idle(time.perf_counter())
                    requests.append(request(client, delay))
                watch.wait_until_idle(time.perf_counter())
        finally:
            server.kill()
    failure = watch.why_no_activity or (None if watch.probe else watch.why_absent)
    about = {"format": 1, "gpus": probe.gpus, "server": pid, "failure": failure}
    return about | {"requests": requests, "readings": watch.readings, "raw": watch.raw}


def request(client, delay):
    body = {"prompt": "x", "timing": {"wait": delay, "kernel": KERNEL}}
    sent = time.perf_counter()
    kernel = client.post("/api/generate", json=body).json()["kernel"]
    return {"delay": delay, "sent": sent, "kernel": kernel, "finished": time.perf_counter()}


def judge(saved):
    """Whether the intervals hold the moments at which the kernels were launched."""
    if saved["failure"]:
        print(f"No onset can be measured: {saved['failure']}.")
        return False
    samples = [onset.Sample(*reading) for reading in saved["readings"]]
    lag, held, errors = onset.lag(samples, WINDOW), 0, []
    print(f"{', '.join(saved['gpus'])}: a reading lags by up to {1000 * lag:.0f} ms.")
    print("Delay  Launched  Measured, in ms")
    for one in saved["requests"]:
        began, ended = (moment - one["sent"] for moment in one["kernel"])
        found = onset.onset(samples, one["sent"], one["finished"], lag, windowed=True)
        if ended - began < 0.9 * KERNEL:
            found = "the kernel ended early, which is no fault of the probe"
        if not isinstance(found, str):
            held += (inside := found[0] <= began <= found[1])
            errors.append(1000 * (fmean(found) - began))
            found = f"{1000 * found[0]:.0f} to {1000 * found[1]:.0f}" + "  MISSED" * (not inside)
        print(f"{1000 * one['delay']:5.0f}  {1000 * began:8.0f}  {found}")
    print(f"{held} of {len(saved['requests'])} intervals hold the launch.")
    if len(errors) > 1:
        print(f"Their midpoints err by {fmean(errors):+.0f} ms, deviation {stdev(errors):.0f} ms.")
    return held >= FEWEST_HELD * len(saved["requests"])


def commit(subject, wait, kernel):
    Path("repo/timing.json").write_text(json.dumps({"wait": wait, "kernel": kernel}))
    git = ["git", "-C", "repo", "-c", "user.name=Check", "-c", "user.email=check@example.invalid"]
    subprocess.run([*git, "add", "."], check=True)
    subprocess.run([*git, "-c", "commit.gpgsign=false", "commit", "-qm", subject], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def work():
    profile = {"protocol": "ollama", "start": [*SERVER, "{port}"], "ready": "/health"}
    profile["facts"] = {"backend": {"pattern": "(CUDA)", "otherwise": "CUDA"}}
    Path("kernel.yaml").write_text(json.dumps(profile))
    Path("request.jsonl").write_text(json.dumps({"prompt": "x"}))
    return ["--model", "synthetic", "--server", "kernel.yaml", "--scenario", "request.jsonl"]


def regbisect(*arguments):
    command = [sys.executable, "-m", "regbisect", *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout or "{}")


def bisect():
    """Two commits delay the first token, but only one of them delays the GPU."""
    with workbench():
        subprocess.run(["git", "init", "-q", "repo"], check=True)
        first = commit("Begin", 0.05, KERNEL)
        commit("Slow the kernel", 0.05, KERNEL + 0.3)
        culprit = commit("Wait before the kernel", 1.55, KERNEL + 0.3)
        last = commit("Speed the kernel up again", 1.55, KERNEL)
        ends = ["--repo", "repo", "--good", first, "--bad", last, "--no-revert-proof"]
        result = regbisect("bisect", *ends, *work(), "--metric", "first_gpu_activity")
    for warning in result.get("warnings", []):
        print(f"Warning: {warning['message']}")
    found = [(one["target"], one["comparison"]["metric"]) for one in result.get("culprits", [])]
    print(f"The bisection blamed {found or 'nothing'}; the delay came with {culprit}.")
    return found == [(culprit, "first_gpu_activity")]


def name_the_kernel():
    with workbench():
        for name, kernel in {"fast": 0.02, "slow": 0.2}.items():
            Path(name).mkdir()
            Path(name, "timing.json").write_text(json.dumps({"wait": 0, "kernel": kernel}))
        regbisect("run", "--versions", "./fast,./slow", *work(), "--metric", "ttft")
        found = regbisect("explain", "--only", "kernels").get("explanation") or {}
    named = [(kernel["name"], kernel["after_ms"]) for kernel in found.get("kernels", [])]
    print(f"explain named {named or found.get('absent')}; `spin` went from 20 to 200 ms.")
    return [name for name, milliseconds in named if abs(milliseconds - 200) < 20] == ["spin"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", type=Path, default=Path("gpu-readings.json"), metavar="FILE")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="only judge saved readings")
    parser.add_argument("--repeat", type=int, default=10, help="requests for each delay (10)")
    parser.add_argument("--no-bisect", action="store_true")
    options = parser.parse_args()
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not options.replay:
        options.save.write_text(json.dumps(record(options.repeat)))
        print(f"The readings are in {options.save}.")
    passed = judge(json.loads((options.replay or options.save).read_text()))
    if passed and not (options.replay or options.no_bisect):
        sys.stdout.flush()
        passed = bisect()
    if passed and not options.replay:
        passed = name_the_kernel()
    print("Passed." if passed else "FAILED.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
