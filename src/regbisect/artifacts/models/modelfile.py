"""An Ollama Modelfile: another model, with parameters and a template of its own."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regbisect.domain.routes import wrong_type
from regbisect.errors import InputError
from regbisect.files import read_text

_LARGEST = 2_000_000
_LINE = re.compile(
    r'''[ \t]*(?:\#.*|(?i:(parameter|message)[ \t]+(\w+)|(\w+))[ \t]+
        (?:"""((?s:.*?))"""|"((?s:.*?))"|(.+?)))?[ \t]*(?:\n|\Z)''',
    re.VERBOSE,
)


@dataclass(frozen=True)
class Modelfile:
    base: str
    parameters: dict[str, Any]
    layers: dict[str, str]  # such as `template` → its text


def is_one(path: Path) -> bool:
    with suppress(InputError):  # Weights are too large, or are no text.
        return path.is_file() and bool(re.search(r"(?im)^\s*FROM[ \t]", read_text(path, _LARGEST)))
    return False


def read(path: Path) -> Modelfile:
    base, parameters, layers, messages = "", dict[str, Any](), {}, []
    for where, word, name, value in _instructions(path):
        if word == "from" and not base:
            file = path.parent / Path(value).expanduser()
            base = str(file.absolute()) if file.exists() or value.endswith(".gguf") else value
        elif word == "parameter" and name == "stop":
            parameters.setdefault(name, []).append(value)
        elif word == "parameter":
            parameters[name] = value
            with suppress(ValueError):
                parameters[name] = json.loads(re.sub(r"^\.", "0.", value.lower()))
            if cause := wrong_type(name, parameters[name]):
                raise InputError(f"{where}: {cause}.", "Correct that line.")
        elif word == "message":
            messages.append({"role": name, "content": value})
        elif word in ("template", "system", "license"):
            layers[word] = value
        else:
            raise beyond_us(path, f"{where}: cannot follow this {word.upper()} line.")
    if messages:
        layers["messages"] = json.dumps(messages)
    return Modelfile(base, parameters, layers)


def beyond_us(path: Path, cause: str) -> InputError:
    return InputError(cause, f"Run `ollama create NAME -f {path}`, and give that name to --model.")


def _instructions(path: Path) -> Iterator[tuple[str, str, str, str]]:
    text, at, line = read_text(path, _LARGEST), 0, 1
    while at < len(text):
        where = f"{path}, line {line}"
        if not (found := _LINE.match(text, at)):
            raise InputError(f"{where}: not an instruction with a value.", "Correct it.")
        if word := found[1] or found[3]:
            value = found[4] or found[5] or found[6] or ""
            yield where, word.lower(), (found[2] or "").lower(), value
        at, line = found.end(), line + found[0].count("\n")
