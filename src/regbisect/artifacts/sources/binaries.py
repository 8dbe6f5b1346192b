"""Where builds and archives leave a server's binary."""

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
