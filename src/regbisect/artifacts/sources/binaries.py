"""Where builds and archives leave a server's binary, and its libraries."""

import os
from collections.abc import Sequence
from pathlib import Path

_FOLDERS = (
    *(".", "bin", "build/bin", "build/bin/Release", "build", "build/Release", "target/release"),
    *(".venv/bin", ".venv/Scripts", "Library/bin", "Scripts", "*", "*/bin"),
)


def find_binary(folder: Path, name: str) -> Path | None:
    for place in _FOLDERS:
        for file in (name, f"{name}.exe"):
            if found := sorted(path for path in folder.glob(f"{place}/{file}") if path.is_file()):
                return found[0]
    return None


def own_programs(folder: Path) -> dict[str, tuple[Path, ...]]:
    """Puts the folder's programs first, or every version would run the user's own `python`."""
    return {"PATH": tuple(folder / place for place in _FOLDERS if (folder / place).is_dir())}


def own_libraries(
    folder: Path, places: Sequence[str] = (".", "*", "*/*", "build/*/*")
) -> dict[str, tuple[Path, ...]]:
    """The folders to search first, or every version would load the copy that the user installed."""
    paths = {}
    for variable in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        listed = filter(None, os.environ.get(variable, "").split(os.pathsep))
        if installed := {file.name for place in listed for file in Path(place).glob("lib*.*")}:
            own = (file for place in places for file in folder.glob(f"{place}/lib*.*"))
            paths[variable] = tuple(sorted({one.parent for one in own if one.name in installed}))
    return paths
