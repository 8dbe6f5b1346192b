"""What works on this machine."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import store
from regbisect.artifacts.sources.git import recipes
from regbisect.domain.text import code, file_size, listing
from regbisect.errors import MachineError
from regbisect.execute import probes
from regbisect.execute.gpu import GpuWatch, cpu_seconds
from regbisect.execute.probes import machine, vulkan
from regbisect.execute.probes.probe import Probe
from regbisect.jobs.lab import layer
from regbisect.report.render.document import Block, Bullets, Heading
from regbisect.servers import profile as profiles
from regbisect.servers.engine import connect
from regbisect.servers.own import processes

_TRIAL_SECONDS = 2


def examine() -> list[Block]:
    found = probes.survey()
    host = machine.describe([probe for probe in found.values() if not isinstance(probe, str)])
    gpus = [
        f"{name}: {probe if isinstance(probe, str) else _trial(probe)}"
        for name, probe in found.items()
    ]
    tools = {"git": ["git"]} | {name: recipe.tools for name, recipe in recipes.recipes().items()}
    missing = {name: recipes.missing_tools(needed) for name, needed in tools.items()}
    return [
        Heading("Machine"),
        Bullets(
            [f"{host.system}, {host.cpu}, {host.cores} cores, {host.memory_gb} GB", *_storage()]
        ),
        Heading("GPU probes (the first that works is used)"),
        Bullets(gpus or ["There is none for this system."]),
        Heading("Exact onsets, for a server on Vulkan"),
        Bullets([_layer()]),
        Heading("Container engine"),
        Bullets([_engine()]),
        Heading("Toolchains"),
        Bullets(
            [
                f"{name}: {'needs ' + listing(lack) if lack else 'ready'}"
                for name, lack in missing.items()
            ]
        ),
    ]


def save_readings(file: Path, seconds: float) -> int:
    """Saves the raw readings of every probe that works as JSON Lines, and returns their count."""
    working, written = probes.detect(), 0
    if not working:
        raise MachineError(
            "No GPU probe works here, so there are no readings.", "Send the text above."
        )
    with file.open("w", encoding="utf-8") as opened:
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            for probe in working:
                reading = {"probe": probe.name, "time": time.time(), "raw": _raw(probe)}
                opened.write(json.dumps(reading, default=str) + "\n")
                written += 1
            time.sleep(min(probe.interval for probe in working))
    return written


def _raw(probe: Probe) -> object:
    names = tuple(profile.binary for profile in profiles.all_built_in() if profile.binary)
    servers = []
    for process in processes.visible():
        with suppress(psutil.Error):
            if process.name().startswith(names):
                servers.append(process.pid)
    try:
        return probe.raw(servers)
    except Exception as error:
        return f"failed: {error}"


def _trial(probe: Probe) -> str:
    watch = GpuWatch([probe], keep_samples=True)
    started, spent, readings = time.perf_counter(), cpu_seconds(), set()
    while watch.probe and time.perf_counter() - started < _TRIAL_SECONDS:
        readings.add(watch.poll([os.getpid()]))
        time.sleep(watch.interval)
    if not watch.probe:
        return watch.why_absent
    if watch.why_no_activity:
        return f"gives memory only: {watch.why_no_activity}."
    cost = (cpu_seconds() - spent) / (time.perf_counter() - started)
    unseen = (
        " or better (its window shows only under a changing load)"
        if probe.window and len(readings) < 3
        else ""
    )
    return (
        f"works, on {listing([*map(code, probe.gpus)])}. Resolution"
        f" {1000 * watch.resolution():.0f} ms{unseen}; it costs {cost:.1%} of one core."
    )


def _layer() -> str:
    if not vulkan.has_driver(os.environ):
        return "No Vulkan driver was found."
    reason = layer.built(Cache()).why_absent
    return f"There is no Vulkan layer: {reason}." if reason else "The Vulkan layer is ready."


def _engine() -> str:
    try:
        engine = connect()
    except MachineError as error:
        return f"{error.cause} {error.next_step}"
    support = "with" if engine.has_nvidia else "without"
    return f"{engine.name} {engine.version}, {support} NVIDIA support"


def _storage() -> Iterator[str]:
    cache = Cache()
    yield f"Cache: {code(cache.root)}, with {file_size(shutil.disk_usage(cache.root).free)} free"
    models = [model.name for folder in store.user_stores() for model in store.models_in(folder)]
    yield f"Your Ollama models: {listing([*map(code, models)]) or 'none'}"
