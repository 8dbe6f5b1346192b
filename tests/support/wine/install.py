"""Puts the Windows build of Python, with our dependencies, into the folder that is named."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler
from rattler.package import BuildString

HERE = Path(__file__).parent
PYTHON = "3.11"
# Rust's standard library imports this, and Wine 8 lacks it. It forwards to an older name.
FORWARDER = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"


async def install_python(prefix, scratch):
    windows = rattler.GenericVirtualPackage(
        rattler.PackageName("__win"), rattler.Version("10"), BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {PYTHON}.*"],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        platforms=["win-64", "noarch"],
        virtual_packages=[windows],
    )
    # The others would be laid out for Linux, in a `lib` that Wine confuses with `Lib`.
    native = [record for record in records if record.subdir == "win-64"]
    await rattler.install(native, prefix, cache_dir=scratch / "packages", show_progress=False)


def install_dependencies(prefix):
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs"]
    command += ["--python", sys.executable, "--python-version", PYTHON]
    command += ["--python-platform", "x86_64-pc-windows-msvc", "--only-binary", ":all:"]
    command += ["--link-mode", "copy", "--target", prefix / "Lib/site-packages"]
    command += ["--requirements", HERE.parents[2] / "pyproject.toml", "pytest", "hypothesis"]
    subprocess.run([*command, "jsonschema"], check=True)


def link_forwarder(prefix, scratch):
    (scratch / "forwarder.def").write_text(FORWARDER)
    command = ["ld", "-m", "i386pep", "--shared", "--entry", "0", scratch / "forwarder.def"]
    subprocess.run([*command, "-o", prefix / "bcryptprimitives.dll"], check=True)


if __name__ == "__main__":
    prefix = Path(sys.argv[1]).absolute()
    shutil.rmtree(prefix, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(install_python(prefix, Path(scratch)))
        link_forwarder(prefix, Path(scratch))
    install_dependencies(prefix)
