"""One run of a `--command`, which must use the target's own Python packages."""

import json
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import distributions
from itertools import takewhile
from pathlib import Path

from regbisect.domain.launch import Outcome, Terms, Timing, typical
from regbisect.domain.metrics import LLAMA_BENCH_SPEED
from regbisect.domain.spec import Spec
from regbisect.domain.target import Program
from regbisect.domain.text import command_words, duration
from regbisect.errors import InputError, LaunchFailed
from regbisect.execute import profilers
from regbisect.execute.guard import Guard
from regbisect.execute.runtimes.build_path import in_place
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.runtimes.process import with_search_paths
from regbisect.execute.runtimes.tree import spawn
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs, site_packages

_HOOK = Path(__file__).with_name("python_site")
_ISOLATED = re.compile(rb"#!.*python\S* +-\w*[EI]")
_NOT_THE_PACKAGE = ("tests", "test", "benchmarks", "examples", "docs", "__pycache__")
_UNTESTABLE = 125
_LABEL = re.compile(
    r"(?i)(\w+_)?(build_number|version|seed|pid|timestamp)|((run|build|job|test)_)?id"
)
_DESCRIBES = "by its name it only describes the run; --metric judges it all the same"


def run(spec: Spec, program: Program, inherited: Mapping[str, str], terms: Terms) -> Outcome:
    command, timeout, log = str(spec.launch.command), spec.launch.timeout, terms.log
    log.unlink(missing_ok=True)
    plain = with_search_paths({**inherited, **terms.env}, program)
    with scratch_folder() as scratch, in_place(program):
        output = scratch / "output"
        with (
            _with_own_packages(command, program, spec.sources.package, plain, scratch) as env,
            spawn(command, program.folder, env, log, output) as tree,
            suppress(LaunchFailed),
            Guard(tree.kill, terms.is_over, log, output) as guard,
        ):
            with suppress(subprocess.TimeoutExpired):
                interruptibly(lambda: tree.root.wait(timeout))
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
    lines = _lines(printed)
    if not (last := _numbers(lines[-1])):
        cause = "the command's last output line is neither a number nor a JSON object of numbers"
        return Outcome(failure=f"{cause}\n{lines[-1][:300]}".strip())
    objects = takewhile(
        lambda line: line[:1] == "{" and _numbers(line).keys() == last.keys(), lines[::-1]
    )
    rows = [*map(_numbers, objects)][::-1] or [last]
    keys = _measured_keys(last, spec.verdicts.metrics)
    timings = [
        Timing(_label(at, row), 0, {key: row[key] for key in keys})
        for at, row in enumerate(rows, 1)
    ]
    values = {key: typical(key, [row[key] for row in rows]) for key in keys}
    absent = {key: _DESCRIBES for key in last if key not in keys and LLAMA_BENCH_SPEED not in keys}
    if not rows[1:]:
        return Outcome(timings[0].values, absent)
    return Outcome(values, absent, tuple(timings))


def profile(spec: Spec, program: Program, inherited: Mapping[str, str], terms: Terms) -> Outcome:
    """Of the whole command. What it prints is not read, since the profiler prints too."""
    assert terms.profiled
    command = str(spec.launch.command)
    is_python = bool(re.search(r"\bpython[\d.]*\b|\.py\b", command))
    with scratch_folder() as folder:
        profiler = profilers.Profiler(folder, is_python=is_python)
        started = time.perf_counter()
        wrapped = replace(spec.launch, command=profiler.around(command))
        run(replace(spec, launch=wrapped), program, inherited, terms)
        milliseconds = 1000 * (time.perf_counter() - started)
        with in_place(program):
            if (stacks := profiler.read(terms.log)) is not None:
                terms.profiled(stacks, milliseconds)
    return Outcome()


def _lines(printed: str) -> list[str]:
    """A JSON object that is spread over the last lines counts as one."""
    lines = printed.strip().splitlines() or [""]
    openings = [place for place, line in enumerate(lines) if line.startswith("{")]
    if lines[-1].strip() == "}" and openings:
        lines[openings[-1] :] = [" ".join(lines[openings[-1] :])]
    return [line.strip() for line in lines]


def _numbers(line: str) -> dict[str, float]:
    with suppress(ValueError, RecursionError, OverflowError):
        given = json.loads(line) if line.startswith("{") else {"value": float(line)}
        numbers = {name: value for name, value in given.items() if type(value) in (int, float)}
        return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}
    return {}


def _measured_keys(numbers: Mapping[str, float], named: Sequence[str]) -> list[str]:
    """Without those that only describe the run, unless the user named them."""
    if LLAMA_BENCH_SPEED in numbers:
        return [key for key in numbers if key in named or key == LLAMA_BENCH_SPEED]
    return [key for key in numbers if key in named or not _LABEL.fullmatch(key)] or [*numbers]


def _label(number: int, row: Mapping[str, float]) -> str:
    sizes = {"pp": row.get("n_prompt"), "tg": row.get("n_gen"), "d": row.get("n_depth")}
    test = " ".join(f"{kind}{size:.0f}" for kind, size in sizes.items() if size)
    return f"{number}. {test or 'line'}"


@contextmanager
def _with_own_packages(
    command: str, program: Program, package: str | None, env: Mapping[str, str], scratch: Path
) -> Iterator[Mapping[str, str]]:
    """Gives the command's environment, and afterwards checks what it imported."""
    environments = dict.fromkeys(path.parent for path in program.search_paths.get("PATH", ()))
    folders = tuple(str(folder) for root in environments for folder in site_packages(root))
    if not folders:
        yield env
        return
    if package:
        _refuse_isolated_scripts(command, env, package)
    # The user's PYTHONPATH may hold their own copy too.
    theirs = [*folders, env["PYTHONPATH"]] if env.get("PYTHONPATH") else []
    strangers = scratch / "strangers"
    yield {
        **env,
        "PYTHONPATH": os.pathsep.join([str(_HOOK), *theirs]),
        "REGBISECT_SITE": os.pathsep.join(folders),
        "REGBISECT_MODULES": " ".join(_modules(package, folders)) if package else "",
        "REGBISECT_STRANGERS": str(strangers),
    }
    if strangers.exists():
        raise InputError(
            f"The command imports {strangers.read_text('utf-8')}, and not the release under test.",
            "Python looks in a script's own folder first. Move the script away from that copy.",
        )


def _refuse_isolated_scripts(command: str, env: Mapping[str, str], package: str) -> None:
    """pipx writes such scripts. One that is given to `python` runs in the target's."""
    words = command_words(re.sub(r"\bpython[\d.]* +(-\S+ +)*\S+", "", command))
    programs = (shutil.which(word, path=env.get("PATH")) for word in words)
    for program in filter(None, programs):
        with suppress(OSError), Path(program).open("rb") as file:
            if _ISOLATED.match(file.readline(500)):
                raise InputError(
                    f"{program} always runs in its own environment, so it would measure its own"
                    f" copy of {package} for every release.",
                    f"Write the command as `python {program}`.",
                )


@cache
def _modules(package: str, folders: tuple[str, ...]) -> list[str]:
    name = package.partition("[")[0]
    installed = distributions(name=name, path=list(folders))
    tops = {file.parts[0].removesuffix(".py") for found in installed for file in found.files or ()}
    return sorted(top for top in tops if top.isidentifier() and top not in _NOT_THE_PACKAGE)
