"""A scratch folder with a cache of its own, for the benchmarks that run real processes."""

import os
import socket
import subprocess
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

from regbisect.artifacts.sources.archives import unpack

ROOT = Path(__file__).parent.parent


@contextmanager
def workbench():
    """Its jobs see only our own servers, and find GitHub at a port on which nothing listens."""
    with tempfile.TemporaryDirectory() as name, chdir(name), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        os.environ["REGBISECT_GITHUB_API"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        os.environ |= {"REGBISECT_CACHE": f"{name}/cache", "OLLAMA_MODELS": f"{name}/models"}
        os.environ |= {"TMPDIR": name, "REGBISECT_PROCESSES_UNDER": str(os.getpid())}
        yield Path(name)


def checkout(commit, folder):
    archive = folder.with_suffix(".tar")
    command = ["git", "-C", ROOT, "archive", "--output", archive, commit]
    subprocess.run([*command, "src", "scenarios", "bisect", "docs", "README.md"], check=True)
    unpack(archive, archive.name, folder)
    return folder
