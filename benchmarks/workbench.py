"""A scratch folder with a cache of its own, for the benchmarks that run real processes."""

import os
import subprocess
import tarfile
import tempfile
from contextlib import chdir, contextmanager
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).parent.parent


@contextmanager
def workbench():
    with tempfile.TemporaryDirectory() as name, chdir(name):
        os.environ |= {"REGBISECT_CACHE": f"{name}/cache", "OLLAMA_MODELS": f"{name}/models"}
        os.environ["TMPDIR"] = name
        yield Path(name)


def checkout(commit, folder):
    command = ["git", "-C", ROOT, "archive", commit, "src", "scenarios", "bisect"]
    with tarfile.open(fileobj=BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(folder, filter="data")
    return folder
