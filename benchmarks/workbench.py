"""A scratch folder with a cache of its own, for the benchmarks that run real processes."""

import os
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path


@contextmanager
def workbench():
    with tempfile.TemporaryDirectory() as name, chdir(name):
        os.environ |= {"REGBISECT_CACHE": f"{name}/cache", "OLLAMA_MODELS": f"{name}/models"}
        os.environ["TMPDIR"] = name
        yield Path(name)
