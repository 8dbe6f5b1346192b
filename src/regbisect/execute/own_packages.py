"""Makes a command use the target's Python packages, and refuses one that uses another copy."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from regbisect.domain.target import Program
from regbisect.domain.text import command_words
from regbisect.errors import InputError
from regbisect.files import site_packages

_HOOK = Path(__file__).with_name("python_site")
_ISOLATED = re.compile(rb"#!.*python\S* +-\w*[EI]")
_NOT_THE_PACKAGE = ("tests", "test", "benchmarks", "examples", "docs", "__pycache__")


@contextmanager
def enforced(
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
