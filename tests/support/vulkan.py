"""A small Vulkan server with a known delay, for Mesa's software device or any other."""

import json
import platform
import subprocess
from pathlib import Path

SOFTWARE_DRIVER = Path(f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json")
SHADER = """
#version 450
layout(binding = 0) buffer Output { float value; };
void main() {
    float sum = value;
    for (int step = 0; step < 2000; step++) sum = sin(sum) + 1.0;
    value = sum;
}
"""


def build(folder):
    program, source = folder / "vulkan-server", Path(__file__).with_name("vulkan_server.c")
    compiler = ["glslc", "-fshader-stage=compute", "-mfmt=c", "-o", folder / "shader.h", "-"]
    subprocess.run(compiler, input=SHADER.lstrip(), text=True, check=True)
    subprocess.run(["cc", "-I", folder, "-o", program, source, "-lvulkan"], check=True)
    return program


def options(program, requests=1):
    """Writes its profile and a scenario, and names them."""
    profile = {"protocol": "ollama", "start": [str(program), "{port}"], "ready": "/health"}
    Path("vulkan.yaml").write_text(json.dumps(profile))
    Path("requests.jsonl").write_text('{"prompt": "question"}\n' * requests)
    named = ["--server", "vulkan.yaml", "--scenario", "requests.jsonl"]
    return [*named, "--model", "synthetic", "--metric", "first_gpu_activity"]


def timing(wait, groups=1):
    return {"timing.txt": f"{wait} {groups}\n"}


def version(name, wait, groups=1):
    Path(name).mkdir()
    Path(name, "timing.txt").write_text(timing(wait, groups)["timing.txt"])
    return f"./{name}"


def llama_cpp(shader_cache):
    """The options for real llama.cpp on the software device. Its shaders are compiled once."""
    server = ["--server", "llama.cpp", "--from", "conda", "--model", "synthetic"]
    variables = ["GGML_VK_VISIBLE_DEVICES=0", f"MESA_SHADER_CACHE_DIR={shader_cache}"]
    return [*server, *(word for variable in variables for word in ("--env", variable))]
