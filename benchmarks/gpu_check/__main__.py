"""Checks the GPU probes on this machine, and saves what they read in one file."""

import argparse
import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from benchmarks.gpu_check import jobs, work
from benchmarks.gpu_check.judging import judge
from benchmarks.gpu_check.recording import record
from benchmarks.workbench import workbench
from regbisect import __version__
from regbisect.execute import probes
from regbisect.execute.probes import machine

CHOICES = ("GGML_VK_VISIBLE_DEVICES", "VK_DRIVER_FILES", "VK_ICD_FILENAMES")


class Readings:
    """It is saved after every step, so a step that hangs loses no other's readings."""

    def __init__(self, file):
        self._file = file
        self.saved = {
            "regbisect": __version__,
            "machine": asdict(machine.describe(probes.detect())),
        }
        self.saved |= {"work": {}, "jobs": {}, "errors": {}, "not_run": {}}

    def skip(self, name, reason):
        self.saved["not_run"][name] = reason

    def take(self, part, name, step):
        print(f"Checking: {name}", file=sys.stderr)
        try:
            self.saved[part][name] = step()
        except work.CannotRun as reason:
            self.skip(name, str(reason))
        except Exception:
            self.saved["errors"][name] = traceback.format_exc()
        self._file.write_text(json.dumps(self.saved))
        return name in self.saved[part]


def check(kit, repeat, readings):
    for name, probe in probes.survey().items():
        if isinstance(probe, str):
            readings.skip(name, probe)
    if readings.take("work", "A CUDA kernel", lambda: record(work.cuda_kernel(), repeat)):
        short = work.cuda_kernel(work.SHORT)
        readings.take("work", "A short CUDA kernel", lambda: record(short, repeat))
        readings.take("jobs", "A wait against a slow kernel", jobs.tell_a_wait_from_a_slow_kernel)
        readings.take("jobs", "Nsight Systems", jobs.name_the_kernel)
    variables = {name: os.environ[name] for name in CHOICES if name in os.environ}
    variables["XDG_CACHE_HOME"] = str(Path.cwd())  # The launches share their compiled shaders.
    server = work.llama_cpp(kit, variables)
    if readings.take("work", "llama.cpp on Vulkan", lambda: record(server, repeat)):
        readings.take("jobs", "A job on llama.cpp", lambda: jobs.measure_llama_cpp(kit, variables))


def report(saved):
    """Returns whether some work was done, and all of it passed."""
    print(f"GPUs that a probe sees: {'; '.join(saved['machine']['gpus']) or 'none'}")
    verdicts = [judge(name, recorded) for name, recorded in saved["work"].items()]
    for name, job in saved["jobs"].items():
        print(f"\n{name}: {'passed' if job['passed'] else 'FAILED'}\n  {job['said']}")
        verdicts.append(job["passed"])
    for name, error in saved["errors"].items():
        print(f"\n{name}: FAILED\n{error}")
        verdicts.append(False)
    print("\nNot checked")
    for name, reason in saved["not_run"].items():
        print(f"  {name}: {reason}")
    return bool(verdicts) and all(verdicts)


def main():
    parser = argparse.ArgumentParser(prog="gpu-kit", description=__doc__)
    parser.add_argument("--save", type=Path, default=Path("gpu-readings.json"), metavar="FILE")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="only judge saved readings")
    parser.add_argument("--repeat", type=int, default=7, help="requests for each delay (7)")
    parser.add_argument("--kit", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    file = (options.replay or options.save).absolute()
    if not options.replay:
        with workbench():
            check(options.kit, options.repeat, Readings(file))
    has_passed = report(json.loads(file.read_text()))
    print(f"\n{'Passed' if has_passed else 'FAILED'}. The readings are in {file.name}.")
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
