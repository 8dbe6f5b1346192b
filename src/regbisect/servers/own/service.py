"""What systemd says of a service."""

import shlex
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PROPERTIES = "ActiveState,MainPID,ExecStart,Environment,EnvironmentFiles,UnsetEnvironment"


@dataclass(frozen=True)
class Service:
    """A unit's properties, after systemd has merged the drop-ins."""

    unit: str
    properties: defaultdict[str, list[str]]

    @classmethod
    def named(cls, unit: str) -> "Service":
        properties = defaultdict(list)
        command = ["systemctl", "show", f"{unit}.service", f"--property={_PROPERTIES}"]
        with suppress(OSError, subprocess.TimeoutExpired):
            shown = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False
            )
            for name, value in _assignments(shown.stdout.decode(errors="replace")):
                properties[name].append(value)
        return cls(unit, properties)

    @property
    def is_active(self) -> bool:
        return self.properties["ActiveState"] == ["active"]

    @property
    def pid(self) -> int | None:
        shown = "".join(self.properties["MainPID"])
        return int(shown) or None if shown.isdigit() else None

    @property
    def argv(self) -> list[str]:
        _, _, words = "".join(self.properties["ExecStart"]).partition("argv[]=")
        return words.partition(" ; ")[0].split()

    @property
    def variables(self) -> dict[str, str]:
        """An `EnvironmentFile` overrides the `Environment` lines, wherever it stands."""
        words = _unquoted(" ".join(self.properties["Environment"]))
        variables = {name: value for name, _, value in (word.partition("=") for word in words)}
        for listed in self.properties["EnvironmentFiles"]:
            file = Path(listed.partition(" (ignore_errors=")[0])
            with suppress(OSError, ValueError):
                text = file.read_text("utf-8").replace("\\\n", "")
                for name, value in _assignments(text):
                    variables[name] = " ".join(_unquoted(value))
        unset = set(_unquoted(" ".join(self.properties["UnsetEnvironment"])))
        return {
            name: value
            for name, value in variables.items()
            if not {name, f"{name}={value}"} & unset
        }


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines():
        key, equals, value = line.partition("=")
        if equals and key.strip().isidentifier():
            yield key.strip(), value.strip()


def _unquoted(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text)
    return []
