"""A folder in which a user runs regbisect."""

import atexit
import json
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from click.testing import CliRunner

from regbisect.cli import main
from regbisect.domain.launch import Launch
from regbisect.jobs.storage.journals import Stored
from regbisect.report.text.words import shell

SERVER = Path(__file__).with_name("server.py")
REGBISECT = [sys.executable, "-m", "regbisect"]
# At the usual margin, a few milliseconds of a busy machine pass for a stall of a quick server.
PAST_HICCUPS = ["--margin", "40%"]
HANDED = SimpleNamespace(bench=None)  # Jobs get this bench, or else the product's own.
WINDOWS = sys.platform == "win32"
# Ctrl-C goes to all that share a console, so the sender joins the job's and ignores it.
PRESS_CTRL_C = """
import ctypes, sys, time
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
print(time.time())
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    def __post_init__(self):
        told = re.search(r"(?m)^Results go to (.*)\.$", self.stderr)
        self.folder = told and Path(told[1]).absolute()

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_bytes())

    @property
    def journal(self):
        return Stored(self.folder).journal

    @property
    def launches(self):
        return self.journal.of(Launch)

    @property
    def warnings(self):
        return {each["code"]: each["message"] for each in self.result["warnings"]}

    @property
    def blamed(self):
        return [each["target"] for each in self.result["culprits"]]

    def row(self, metric, **wanted):
        (row,) = [
            each
            for each in self.result["comparisons"]
            if each["metric"] == metric and wanted.items() <= each.items()
        ]
        return row


def invoke(*arguments):
    ran = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False, obj=HANDED.bench)
    return Ran(ran.exit_code, ran.stdout, ran.stderr)


def regbisect(*arguments, status=0):
    ran = invoke(*arguments)
    assert ran.status == status, ran.stderr + ran.stdout
    return ran


def in_new_process(*arguments, status=0):
    ran = subprocess.run([*REGBISECT, *map(str, arguments)], capture_output=True, text=True)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return Ran(ran.returncode, ran.stdout, ran.stderr)


def start(*arguments, **how):
    how |= {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {}  # its own console
    command = [*REGBISECT, *map(str, arguments)]
    job = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **how
    )
    atexit.register(job.kill)  # a failed test must not leave its job behind
    return job


def interrupt(job):
    """Presses Ctrl-C, and says when."""
    if WINDOWS:
        sender = [sys.executable, "-IS", "-c", PRESS_CTRL_C, str(job.pid)]
        return float(subprocess.check_output(sender))
    job.send_signal(signal.SIGINT)
    return time.time()


def python(code):
    """A command for this system's shell."""
    return shell([sys.executable, "-IS", "-c", code])


def server_options(protocol="ollama", requests=1, **more):
    """Writes a profile for the test server and a short scenario, and names them."""
    profile = {
        "protocol": protocol,
        "start": [sys.executable, "-I", "-S", str(SERVER)],
        "ready": "/health",
        "env": {"OLLAMA_HOST": "{host}:{port}", "OLLAMA_MODELS": "{models}"},
        "pass_env": ["OLLAMA_*"],
        "facts": {
            "backend": {"pattern": r"loaded (\w+) backend"},
            "threads": {"pattern": r"threads (\d+)", "pin": "--env THREADS=1"},
        },
    }
    Path("fake.yaml").write_text(json.dumps(profile | more))
    lines = (json.dumps({"prompt": f"question number {each}"}) for each in range(requests))
    Path("requests.jsonl").write_text("\n".join(lines))
    return ["--server", "fake.yaml", "--scenario", "requests.jsonl"]


def portable_server_options(monkeypatch):
    """The same with a profile that names no path of this machine, so that it can be stored."""
    script = Path("bin/test-server")
    script.parent.mkdir()
    script.write_text(f"#!/bin/sh\nexec {shell([sys.executable, '-I', '-S', str(SERVER)])}\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent.absolute()), prepend=":")
    return server_options(requests=2, start=["/bin/sh", "-c", "exec test-server"])


def servers(**behaviours):
    """A local target for each name, and the options that name them."""
    for name, behaviour in behaviours.items():
        Path(name).mkdir(exist_ok=True)
        Path(name, "behaviour.json").write_text(json.dumps(behaviour))
    return ["--versions", ",".join(f"./{name}" for name in behaviours)]


def stand_in_nvml(folder, monkeypatch):
    """Only a new process finds it."""
    library, source = folder / "libnvidia-ml.so.1", SERVER.with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-lm"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("GPU_SCHEDULE", str(folder / "schedule"))


def kept(then, now):
    """`now` without the keys that it has gained."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: kept(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [*map(kept, then, now)]
    return now


def shared_text(folder, logs=True):
    with zipfile.ZipFile(folder / "report.zip") as archive:
        names = [name for name in archive.namelist() if not name.endswith(".png")]
        names = [name for name in names if logs or not name.endswith((".log", ".md", ".html"))]
        return "\n".join(archive.read(name).decode() for name in names)


def lines_of(journal):
    """A reply may hold characters at which `splitlines` would cut its record."""
    with Path(journal).open(encoding="utf-8") as file:
        return file.readlines()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2 if WINDOWS else 0.02)  # looking slows all of Wine
    return value


def running_in(folder):
    """The servers, and what they started, whose working folder is below this one."""
    alive = []
    for each in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # Wine's answer for a process that starts or ends
            each.info = each.as_dict(["cwd", "status", "cmdline"])
            alive += [each] if each.info["cwd"] and each.info["status"] != "zombie" else []
    return [each for each in alive if folder in Path(each.info["cwd"]).parents]


def needs(*tools):
    missing = [each for each in tools if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


posix = pytest.mark.posix
processes = pytest.mark.processes
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses an interface of Linux")
