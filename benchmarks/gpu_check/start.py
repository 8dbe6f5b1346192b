"""The kit's `__main__.py`. It unpacks the kit and runs the check, with Python's own library."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def main():
    archive = next(Path(__file__).parent.glob("*.tar.xz"))
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if archive.name != f"python{version}.tar.xz":
        sys.exit(
            f"This is Python {version}, and the kit holds {archive.name}. Run it with that Python,"
            f" or pack it again with `make gpu-kit FOR_PYTHON={version}`."
        )
    with tempfile.TemporaryDirectory() as kit:
        print("Unpacking", file=sys.stderr)
        with tarfile.open(archive) as packed:
            packed.extractall(kit)
        # `make gpu-check` puts the checkout first, since the kit's own code may be older.
        folders = [*filter(None, [os.environ.get("PYTHONPATH")]), f"{kit}/python"]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
        command = [sys.executable, "-P", "-m", "benchmarks.gpu_check", "--kit", kit, *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=variables).returncode)


if __name__ == "__main__":
    main()
