"""Every Python that a `--command` starts loads this, whatever its environment and its version.

It puts the target's packages before that Python's own. At the end it notes any module of the
measured package that came from elsewhere all the same.
"""

import atexit
import os
import site
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

# ruff: noqa: PTH118, PTH120, PTH123
# Importing pathlib would add to the time that the command measures.
FOLDERS = os.environ["REGBISECT_SITE"].split(os.pathsep)


def put_first(folder: str) -> None:
    """The standard library stays ahead, as it does in the target's own Python."""
    before = list(sys.path)
    site.addsitedir(folder)
    added = sys.path[len(before) :]
    packages = (index for index, path in enumerate(before) if path.endswith("-packages"))
    place = next(packages, len(before))
    sys.path[:] = before[:place] + added + before[place:]


def note_strangers() -> None:
    own = tuple(os.path.join(os.path.realpath(folder), "") for folder in FOLDERS)
    for name in os.environ["REGBISECT_MODULES"].split():
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not os.path.join(os.path.realpath(os.path.dirname(file)), "").startswith(own):
            with open(os.environ["REGBISECT_STRANGERS"], "w", encoding="utf-8") as note:
                note.write(file)


def run_the_one_that_this_hides() -> None:
    others = [path for path in sys.path if path != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


for target_folder in FOLDERS:
    put_first(target_folder)
atexit.register(note_strangers)
run_the_one_that_this_hides()
