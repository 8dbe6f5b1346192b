"""The AMD and Intel cards that Linux knows."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regbisect.domain.target import Gpu

_VENDORS: dict[str, Gpu] = {"0x1002": "amd", "0x8086": "intel"}


@dataclass(frozen=True)
class Card:
    device: Path
    vendor: Gpu

    @property
    def name(self) -> str:
        maker = "AMD" if self.vendor == "amd" else "Intel"
        return self.read("product_name") or f"{maker} GPU {self.read('device')}"

    def read(self, name: str) -> str:
        with suppress(OSError):
            return (self.device / name).read_text().strip()
        return ""


def cards(root: Path) -> list[Card]:
    """AMD first: beside an AMD card, an Intel one is the processor's own."""
    files = sorted((root / "sys/class/drm").glob("card*/device/vendor"))
    found = [
        Card(file.parent, vendor)
        for file in files
        if "-" not in file.parent.parent.name and (vendor := _VENDORS.get(file.read_text().strip()))
    ]
    return sorted(found, key=lambda card: card.vendor)


def free_mb(among: list[Card]) -> float | None:
    sizes = [(each.read("mem_info_vram_total"), each.read("mem_info_vram_used")) for each in among]
    free = [int(total) - int(used) for total, used in sizes if total and used]
    return sum(free) / 1e6 if free else None
