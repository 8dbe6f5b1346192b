"""YAML files checked against a model, with mistakes reported by line."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from regbisect.errors import InputError, did_you_mean
from regbisect.files.text import read_text

MOST_BYTES = 2_000_000
MOST_VALUES = 200_000  # with aliases expanded
MOST_CHARACTERS = 64_000_000  # likewise
DEEPEST = 64


class _Float(float):
    written: str


class _Int(int):
    written: str


# Text that YAML took for a number keeps its spelling: 0.10 is not 0.1.
Text = Annotated[str, BeforeValidator(lambda value: getattr(value, "written", value))]


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


D = TypeVar("D", bound=Document)


def load(path: Path, model: type[D]) -> D:
    root = _compose(path, read_text(path, MOST_BYTES))
    data = _Converter(path).convert(root, 0)
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        # An unknown key is usually the misspelling of a missing one.
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        line, key = _locate(root, error["loc"])
        if error["type"] == "extra_forbidden":
            hint = did_you_mean(key, set(_field_names(model)))
            raise InputError(f"{path}, line {line}: unknown key {key}.", hint) from None
        if error["type"] == "missing":
            cause = f"{error['loc'][-1]} is missing"
        elif error["type"] == "model_type":
            cause = "expected keys and values here"
        else:
            cause = f"{key + ': ' if key else ''}{error['msg'].removeprefix('Value error, ')}"
        hint = "Correct that line."
        if error["type"] == "literal_error":
            choices = error.get("ctx", {})["expected"].split("'")[1::2]
            hint = did_you_mean(str(error["input"]), choices)
        raise InputError(f"{path}, line {line}: {cause.rstrip('.')}.", hint) from None


def _compose(path: Path, text: str) -> Node:
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Indent with spaces, and quote text that has a colon or a #."
        raise InputError(f"{path}, line {line}: {error.problem}.", hint) from None
    except YAMLError as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}.", "Remove it.") from None
    except RecursionError:
        raise InputError(f"{path} nests deeper than {DEEPEST} levels.", "Flatten it.") from None
    if root is None:
        raise InputError(f"{path} is empty.", "See the manual for an example.")
    return root


class _Converter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = 0
        self._characters = 0
        self._constructor = YAML(typ="safe", pure=True).constructor

    def convert(self, node: Node, depth: int) -> Any:
        self._values += 1
        if depth > DEEPEST:
            raise self._error(node, f"nested deeper than {DEEPEST} levels", "Flatten it.")
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise self._error(node, "too large once its aliases are expanded", "Use `repeat`.")
        if isinstance(node, SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        self._characters += len(node.value)
        return self._scalar(node)

    def _mapping(self, node: Node, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, "a key must be plain text", "Quote text that has braces.")
            value = self.convert(child, depth + 1)
            if key.value == "<<" and isinstance(value, dict):
                inherited |= value
            elif key.value in own:
                raise self._error(key, f"{key.value} is given twice", "Remove one.")
            else:
                own[key.value] = value
        return inherited | own

    def _scalar(self, node: Node) -> Any:
        if not str(node.tag).endswith((":int", ":float", ":bool", ":null")):
            return node.value
        try:
            value = self._constructor.construct_object(node)
        except (ValueError, KeyError):
            return node.value
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, float) and not math.isfinite(value):
            return node.value
        number = _Int(value) if isinstance(value, int) else _Float(value)
        number.written = node.value
        return number

    def _error(self, node: Node, cause: str, next_step: str) -> InputError:
        return InputError(f"{self._path}, line {node.start_mark.line + 1}: {cause}.", next_step)


def _locate(node: Node, location: Sequence[str | int]) -> tuple[int, str]:
    """The line and the last key on a path. Parts that name a union's branch are passed over."""
    line, name = node.start_mark.line, ""
    for part in location:
        if isinstance(node, SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            for key, child in node.value:
                if key.value == part:
                    node, line, name = child, key.start_mark.line, key.value
                    break
    return line + 1, name


def _field_names(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from _field_names(field.annotation)
    for argument in get_args(annotation):
        yield from _field_names(argument)
