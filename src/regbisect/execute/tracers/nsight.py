"""Nsight Systems records the CUDA kernels of any program that it starts."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import httpx

from regbisect.domain.launch import Trace
from regbisect.errors import NoProfiler
from regbisect.execute.serving import Server
from regbisect.execute.tracers.tracer import Call, of_kernels, with_switches
from regbisect.files import logs

# A CUDA graph would otherwise be one record, which hides its kernels.
_LAUNCH = ("--trace=cuda", "--cuda-graph-trace=node", "--trace-fork-before-exec=true")
_START = ("--sample=none", "--cpuctxsw=none", "--export=sqlite")
_KERNELS = """
    SELECT names.value, kernels.start / 1e6, kernels.end / 1e6
    FROM CUPTI_ACTIVITY_KIND_KERNEL AS kernels JOIN StringIds AS names ON names.id = shortName
"""


class Nsight:
    def __init__(self, folder: Path) -> None:
        program = shutil.which("nsys")
        if not program:
            raise NoProfiler(
                "nsys is not installed", "It is in NVIDIA's package `nsight-systems-cli`."
            )
        self._program = program
        self._session = folder.name.replace("_", "-")
        self._report = folder / "report"
        self._env = {"TMPDIR": str(folder)}  # The commands of a session find each other there.

    def prepared(self, server: Server) -> Server:
        launch = [self._program, "launch", f"--session-new={self._session}", *_LAUNCH]
        return with_switches(server, before=launch, env=self._env)

    def start(self, client: httpx.Client) -> None:
        self._run(client, "start", *_START, f"--output={self._report}")

    def stop(self, client: httpx.Client) -> Trace:
        self._run(client, "stop")
        return read(self._report.with_suffix(".sqlite"))

    def _run(self, client: httpx.Client, verb: str, *options: str) -> None:
        try:
            subprocess.run(
                [self._program, verb, f"--session={self._session}", *options],
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=client.timeout.read,
                check=True,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            said = (error.output or b"").decode(errors="replace")
            raise NoProfiler(logs.explain(f"`nsys {verb}` failed:", said)) from None


def read(file: Path) -> Trace:
    try:
        with closing(sqlite3.connect(file)) as database:
            return of_kernels(map(Call._make, database.execute(_KERNELS)))
    except sqlite3.Error:  # An export has no table for what it did not see.
        raise NoProfiler("nsys recorded no CUDA kernels") from None
