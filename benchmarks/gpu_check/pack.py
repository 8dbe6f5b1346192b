"""Packs all that the check needs into one small folder, for a Linux machine without a network."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from uv import find_uv_bin

from benchmarks.workbench import ROOT, workbench
from regbisect.execute.probes import vulkan
from tests.support import conda

LIMIT = 60e6
LLAMA_CPP = "9222"  # This build holds Vulkan, for any GPU. CUDA's libraries are far too large.
# The check installs nothing, and these parts of the libraries are never imported.
UNUSED = [
    *("bin", "rattler", "*/**/tests", "**/__pycache__", "fontTools/**/*.c", "fontTools/**/*.so"),
    *("zstandard/_cffi*", "matplotlib/mpl-data/sample_data", "pillow.libs/libavif*", "PIL/_avif*"),
    *(f"scipy/{part}" for part in ("optimize", "stats", "spatial", "signal", "interpolate", "io")),
    *(f"scipy/{part}" for part in ("integrate", "ndimage", "fft", "cluster", "sparse")),
]


def add_python(folder, version):
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--python-version", version, "--target", folder, ROOT], check=True)
    shutil.copytree(ROOT / "benchmarks/gpu_check", folder / "benchmarks/gpu_check")
    shutil.copy(ROOT / "benchmarks/workbench.py", folder / "benchmarks")
    for pattern in UNUSED:
        for path in sorted(folder.glob(pattern), reverse=True):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def add_server(folder):
    """The server takes along the libraries that it is linked with, the Vulkan loader among them."""
    program = conda.install(LLAMA_CPP, "llama.cpp")
    linked = subprocess.check_output(["ldd", program.binary], text=True)
    libraries = re.findall(rf"=> ({re.escape(str(program.folder))}\S+)", linked)
    for part, files in {"bin": [program.binary], "lib": libraries}.items():
        (folder / part).mkdir(parents=True)
        copies = [shutil.copy(file, folder / part) for file in files]
        subprocess.run(["strip", *copies], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("python", help="the version on the other machine, such as 3.12")
    options = parser.parse_args()
    folder = options.folder.absolute()
    archive = folder / f"python{options.python}.tar.xz"
    with workbench() as bench:
        kit = bench / "kit"
        add_python(kit / "python", options.python)
        add_server(kit / "llama.cpp")
        (kit / "layer").mkdir()
        vulkan.build(kit / "layer")
        folder.mkdir()
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(kit, ".")
    size = archive.stat().st_size
    if size > LIMIT:
        sys.exit(f"The kit has {size / 1e6:.1f} MB, and may have {LIMIT / 1e6:.0f}.")
    shutil.copy(Path(__file__).with_name("start.py"), folder / "__main__.py")
    print(f"{options.folder} has {size / 1e6:.1f} MB. Run `python3 {options.folder}` anywhere.")


if __name__ == "__main__":
    main()
