"""One run of a `--command`, which must use the target's own Python packages."""

import os
import re
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from regbisect.domain.launch import Outcome, Terms
from regbisect.domain.metrics import WALL_TIME
from regbisect.domain.spec import Spec
from regbisect.domain.target import Program
from regbisect.domain.text import command_words, duration
from regbisect.errors import InputError, LaunchFailed
from regbisect.execute import printed, profilers
from regbisect.execute.guard import Guard
from regbisect.execute.runtimes.build_path import in_place
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.execute.runtimes.process import with_search_paths
from regbisect.execute.runtimes.tree import Tree, spawn
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs, site_packages

_HOOK = Path(__file__).with_name("python_site")
_ISOLATED = re.compile(rb"#!.*python\S* +-\w*[EI]")
_NOT_THE_PACKAGE = ("tests", "test", "benchmarks", "examples", "docs", "__pycache__")
_UNTESTABLE = 125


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
            seconds = interruptibly(lambda: _wait(tree, timeout))
            status, ending = tree.root.poll(), tree.ending()
        said = logs.trim(output)
    errors = logs.trim(log)
    log.write_text(errors + said, encoding="utf-8")
    if guard.objection:
        return Outcome(failure=guard.objection)
    if status is None:
        return Outcome(failure=f"the command ran past {duration(timeout)}", timed_out="request")
    if status:
        failure = logs.explain(f"the command {ending}", errors or said)
        return Outcome(failure=failure, untestable=status == _UNTESTABLE)
    metrics = spec.verdicts.metrics
    timed = {WALL_TIME: seconds} if WALL_TIME in metrics else {}
    if set(metrics) == {WALL_TIME}:
        return Outcome(timed)
    read = printed.outcome(said, errors, [*metrics, *spec.launch.better])
    return read if read.failure else replace(read, values=read.values | timed)


def _wait(tree: Tree, timeout: float) -> float:
    """Returns how long the command ran. `Popen.wait` with a timeout looks only every 50 ms."""
    waiter = threading.Thread(target=tree.root.wait, daemon=True)
    waiter.start()
    waiter.join(min(timeout, threading.TIMEOUT_MAX))
    return time.perf_counter() - tree.started


def profile(spec: Spec, program: Program, inherited: Mapping[str, str], terms: Terms) -> Outcome:
    """Profiles the whole command. Its output is not read, since the profiler prints too."""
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
