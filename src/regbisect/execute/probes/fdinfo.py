"""AMD under Vulkan, and Intel, through the kernel's usage counters for each open device."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from regbisect.domain.target import Gpu
from regbisect.execute.probes import drm
from regbisect.execute.probes.probe import Counters, Memory, Pids, Probe, Unavailable

Client = dict[str, str]
_UNITS = {"KiB": 2**10, "MiB": 2**20}
_DEDICATED = ("drm-resident-vram", "drm-memory-vram", "drm-total-vram0", "drm-total-local0")
# An integrated GPU keeps most of a model in the system's memory.
_SHARED = ("drm-resident-gtt", "drm-memory-gtt", "drm-total-gtt", "drm-total-system0")
_NOT_COMPUTE = ("dma", "copy", "bcs", "capacity")


class Fdinfo(Probe):
    name = "DRM fdinfo"
    interval = 0.005

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._cards = drm.cards(root)
        if not self._cards:
            raise Unavailable("no AMD or Intel GPU")
        self.vendor: Gpu | None = self._cards[0].vendor
        self.gpus = tuple(card.name for card in self._cards)
        self._counters = Counters()
        self._cycles: dict[tuple[str, str], tuple[int, int]] = {}
        self._files: list[Path] = []
        self._listed: tuple[set[int], float] = (set(), 0)

    def busy(self, pids: Pids) -> float:
        seconds, shares = {}, [0.0]
        for identity, client in self._clients(pids).items():
            for key, value in client.items():
                kind, _, engine = key.removeprefix("drm-").partition("-")
                if engine.startswith(_NOT_COMPUTE):
                    continue
                capacity = int(client.get(f"drm-engine-capacity-{engine}", 1))
                if kind == "engine":
                    seconds[identity, engine] = int(value.split()[0]) / 1e9 / capacity
                elif kind == "cycles" and (clock := client.get(f"drm-total-cycles-{engine}")):
                    now = (int(value), int(clock))
                    before = self._cycles.get((identity, engine), now)
                    self._cycles[identity, engine] = (max(now[0], before[0]), now[1])
                    shares.append((now[0] - before[0]) / max(1, now[1] - before[1]) / capacity)
        return min(1.0, max(self._counters.share(seconds), *shares))

    def memory(self, pids: Pids) -> Memory:
        clients = self._clients(pids).values()
        dedicated, shared = (
            sum(_bytes(client, keys) for client in clients) for keys in (_DEDICATED, _SHARED)
        )
        return Memory(
            (dedicated + shared) / 1e6 or None,
            drm.free_mb(self._cards),
            why_absent="the server holds no GPU memory",
            shared_mb=shared / 1e6,
        )

    def raw(self, pids: Pids) -> Any:
        return self._clients(pids)

    def _clients(self, pids: Pids) -> dict[str, Client]:
        """One client can be open under several descriptors, and in several processes."""
        if set(pids) != self._listed[0] or time.monotonic() - self._listed[1] > 0.25:
            self._files = self._devices(pids)
            self._listed = (set(pids), time.monotonic())
        clients = {}
        for file in self._files:
            with suppress(FileNotFoundError, ProcessLookupError, KeyError):
                pairs = (line.partition(":") for line in file.read_text().splitlines())
                client = {key: value.strip() for key, _, value in pairs}
                clients[f"{client.get('drm-pdev')}/{client['drm-client-id']}"] = client
        return clients

    def _devices(self, pids: Pids) -> list[Path]:
        """The descriptors of a helper that is exiting belong to root for a moment."""
        readable = []
        for pid in pids:
            with suppress(PermissionError):
                readable.append(self._devices_of(pid))
        if pids and not readable:
            raise Unavailable("the server runs as another user, whose fdinfo is closed")
        return [file for files in readable for file in files]

    def _devices_of(self, pid: int) -> list[Path]:
        process, files = self._root / f"proc/{pid}", []
        try:
            for descriptor in (process / "fd").iterdir():
                with suppress(FileNotFoundError):
                    device = descriptor.readlink().as_posix()
                    if device == "/dev/kfd":
                        raise Unavailable("ROCm work does not advance the fdinfo counters")
                    if device.startswith("/dev/dri/"):
                        files.append(process / "fdinfo" / descriptor.name)
        except (FileNotFoundError, ProcessLookupError):
            return []
        return files


def _bytes(client: Client, keys: tuple[str, ...]) -> int:
    """Drivers and kernels name one amount in several ways, so the first counts."""
    size = next((client[key] for key in keys if key in client), "0").split()
    return int(size[0]) * _UNITS.get(size[-1], 1)
