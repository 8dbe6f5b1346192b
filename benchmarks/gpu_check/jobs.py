"""Whole jobs on the GPU, whose right answers are known."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu_check.work import KERNEL_SERVER, SECONDS, CannotRun
from regbisect.execute import probes

DEADLINE = ["--deadline", "70s"]


def regbisect(*arguments):
    command = [sys.executable, "-m", "regbisect", *arguments, "--json"]
    ran = subprocess.run(command, capture_output=True, text=True)
    if not ran.stdout:
        print(ran.stderr)
    return json.loads(ran.stdout or "{}")


def run_kernels(metric, **timings):
    """Compares versions of the kernel's server. Each has a wait and a kernel's length."""
    profile = {"protocol": "ollama", "start": [*KERNEL_SERVER, "{port}"], "ready": "/health"}
    profile["facts"] = {"backend": {"pattern": "(CUDA)", "otherwise": "CUDA"}}
    Path("kernel.yaml").write_text(json.dumps(profile))
    Path("request.jsonl").write_text(json.dumps({"prompt": "x"}))
    for name, (wait, kernel) in timings.items():
        Path(name).mkdir()
        Path(name, "timing.json").write_text(json.dumps({"wait": wait, "kernel": kernel}))
    versions = ",".join(f"./{name}" for name in timings)
    work = ["--model", "synthetic", "--server", "kernel.yaml", "--scenario", "request.jsonl"]
    return regbisect("run", "--versions", versions, *work, "--metric", metric, *DEADLINE)


def tell_a_wait_from_a_slow_kernel():
    """Both delay the first token, but only the wait delays the GPU."""
    result = run_kernels(
        "first_gpu_activity",
        base=(0.05, SECONDS),
        slow_kernel=(0.05, SECONDS + 0.75),
        wait=(1.55, SECONDS),
    )
    rows = [row for row in result.get("comparisons", []) if row["metric"] == "first_gpu_activity"]
    worse = sorted({Path(row["target"]).name for row in rows if row["verdict"] == "worse"})
    said = f"The onset is later in {worse}, and only `wait` waits."
    return {"passed": worse == ["wait"], "said": said, "result": result}


def name_the_kernel():
    if not shutil.which("nsys"):
        raise CannotRun("nsys is not installed")
    run_kernels("ttft", fast=(0, 0.02), slow=(0, 0.2))
    result = regbisect("explain", "--only", "kernels", *DEADLINE)
    found = result.get("explanation") or {}
    named = [(kernel["name"], kernel["after_ms"]) for kernel in found.get("kernels", [])]
    right = [name for name, milliseconds in named if abs(milliseconds - 200) < 20]
    said = f"`explain` names {named or found.get('absent')}, and `spin` went from 20 to 200 ms."
    return {"passed": right == ["spin"], "said": said, "result": result}


def measure_llama_cpp(kit, variables):
    """A job must see that the real server is on the GPU, and use the probe if there is one."""
    step = {"generate": "Hello", "max_tokens": 16, "repeat": 2}
    Path("reply.yaml").write_text(json.dumps({"steps": [step]}))
    job = ["run", "--server", "llama.cpp", "--versions", f"{kit}/llama.cpp,{kit}/llama.cpp"]
    job += ["--model", "synthetic", "--scenario", "reply.yaml", "--max-rounds", "2"]
    job += [f"--env={name}={value}" for name, value in variables.items()]
    result = regbisect(*job, *DEADLINE)
    backends = sorted({setup["facts"].get("backend", "?") for setup in result.get("setups", [])})
    metrics = sorted({row["metric"] for row in result.get("comparisons", [])})
    said = f"llama.cpp ran on {backends}, and the job measured {', '.join(metrics)}."
    due = {"ttft", "first_gpu_activity", "vram"} if probes.detect() else {"ttft"}
    has_passed = backends == ["Vulkan"] and due <= set(metrics)
    return {"passed": has_passed, "said": said, "result": result}
