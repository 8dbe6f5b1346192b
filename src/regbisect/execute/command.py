"""One run of a `--command`."""

import json
import math
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from regbisect.domain.launch import Outcome
from regbisect.domain.target import Program
from regbisect.domain.text import duration
from regbisect.execute.guard import Guard
from regbisect.execute.runtimes.build_path import in_place
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.runtimes.process import with_search_paths
from regbisect.execute.runtimes.tree import spawn
from regbisect.files import logs

_UNTESTABLE = 125


def run(
    command: str, program: Program, env: Mapping[str, str], timeout: float, log: Path
) -> Outcome:
    log.unlink(missing_ok=True)
    env = with_search_paths({**os.environ, **env}, program)
    with scratch_folder() as scratch, in_place(program):
        output = scratch / "output"
        with (
            spawn(command, program.folder, env, log, output) as tree,
            Guard(tree.kill, log, output) as guard,
        ):
            with suppress(subprocess.TimeoutExpired):
                tree.root.wait(timeout)
            status, ending = tree.root.poll(), tree.ending()
        printed = logs.trim(output)
    errors = logs.trim(log)
    log.write_text(errors + printed, encoding="utf-8")
    if guard.objection:
        return Outcome(failure=guard.objection)
    if status is None:
        return Outcome(failure=f"the command ran past {duration(timeout)}", timed_out="request")
    if status:
        failure = logs.explain(f"the command {ending}", errors or printed)
        return Outcome(failure=failure, untestable=status == _UNTESTABLE)
    last_line = ["", *printed.strip().splitlines()][-1].strip()
    if values := read_values(last_line):
        return Outcome(values)
    cause = "the command's last output line is neither a number nor a JSON object of numbers"
    return Outcome(failure=f"{cause}\n{last_line[:300]}".strip())


def read_values(line: str) -> dict[str, float]:
    with suppress(ValueError, RecursionError, OverflowError):
        given = json.loads(line) if line.startswith("{") else {"value": float(line)}
        numbers = {name: value for name, value in given.items() if type(value) in (int, float)}
        return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}
    return {}
