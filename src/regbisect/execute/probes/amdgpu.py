"""AMD under ROCm, through the driver's files in sysfs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from regbisect.domain.target import Gpu
from regbisect.execute.probes import drm
from regbisect.execute.probes.probe import Memory, Pids, Probe, Unavailable, Window

_BUSY = "gpu_busy_percent"


class Amdgpu(Probe):
    name = "amdgpu sysfs"
    vendor: Gpu | None = "amd"
    interval = 0.01
    window = Window(0, 2)  # AMD documents none, so it is measured, up to a limit of our own

    def __init__(self, root: Path = Path("/")) -> None:
        self._processes = root / "sys/class/kfd/kfd/proc"
        self._cards = [card for card in drm.cards(root) if (card.device / _BUSY).exists()]
        if not self._cards:
            raise Unavailable("no AMD GPU")
        self.gpus = tuple(card.name for card in self._cards)

    def busy(self, pids: Pids) -> float:
        # A read can wake a suspended card, which then reports activity for many seconds.
        awake = [card for card in self._cards if card.read("power/runtime_status") != "suspended"]
        return max((int(card.read(_BUSY) or 0) for card in awake), default=0) / 100

    def memory(self, pids: Pids) -> Memory:
        used = 0
        for pid in pids:
            with suppress(OSError):
                used += sum(int(file.read_text()) for file in self._processes.glob(f"{pid}/vram_*"))
        why = "ROCm attributes no GPU memory to the server's processes"
        return Memory(used / 1e6 or None, drm.free_mb(self._cards), why_absent=why)

    def raw(self, pids: Pids) -> Any:
        names = ("power/runtime_status", _BUSY, "mem_info_vram_used", "mem_info_vram_total")
        return [{name: card.read(name) for name in names} for card in self._cards]
