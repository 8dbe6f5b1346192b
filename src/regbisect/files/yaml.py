"""YAML files checked against a model, with mistakes reported by line."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from regbisect.errors import InputError, did_you_mean
from regbisect.files import read_text

MOST_BYTES = 2_000_000
MOST_VALUES = 200_000  # Values and characters are counted with the aliases expanded.
MOST_CHARACTERS = 64_000_000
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
    return load_with_nodes(path, model)[0]


def load_with_nodes(path: Path, model: type[D]) -> tuple[D, Node]:
    root, data = _parse(path, read_text(path, MOST_BYTES))
    try:
        return model.model_validate(data), root
    except ValidationError as invalid:
        # An unknown key is usually the misspelling of a missing one.
        error = min(invalid.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        line, key = locate(root, error["loc"])
        if error["type"] == "extra_forbidden":
            known = set(_field_names(model))
            elsewhere = "It belongs at another level, and the manual lists the keys of this one."
            hint = elsewhere if key in known else did_you_mean(key, known)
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


class _Constructor(SafeConstructor):
    """Only what JSON has: a date or `.inf` stays text."""

    def number(self, node: ScalarNode) -> Any:
        whole = str(node.tag).endswith(":int")
        with suppress(ValueError):
            value = (self.construct_yaml_int if whole else self.construct_yaml_float)(node)
            if whole or math.isfinite(value):
                number = _Int(value) if whole else _Float(value)
                number.written = node.value
                return number
        return node.value


for _tag in ("int", "float", "timestamp", "binary", "value", "merge"):
    _read = _Constructor.number if _tag in ("int", "float") else _Constructor.construct_scalar
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _read)


def _parse(path: Path, text: str) -> tuple[Node, Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if (root := yaml.compose(text)) is None:
            raise InputError(f"{path} is empty.", "See the manual for an example.")
        _check_size(path, root)
        return root, yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Indent with spaces, give each key once, and quote text that has a colon or a #."
        raise InputError(f"{path}, line {line}: {str(error.problem)[:200]}.", hint) from None
    except (YAMLError, KeyError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}.", "Remove it.") from None
    except RecursionError:
        raise InputError(f"{path} nests deeper than {DEEPEST} levels.", "Flatten it.") from None


def _check_size(path: Path, root: Node) -> None:
    """Counts with the aliases expanded, and marks each key as text, as JSON needs it."""
    pending, values, characters = [(root, 0)], 0, 0
    while pending:
        node, depth = pending.pop()
        values += 1
        where = f"{path}, line {node.start_mark.line + 1}"
        if depth > DEEPEST:
            raise InputError(f"{where}: nested deeper than {DEEPEST} levels.", "Flatten it.")
        if values > MOST_VALUES or characters > MOST_CHARACTERS:
            raise InputError(f"{where}: too large once its aliases are expanded.", "Use `repeat`.")
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        elif isinstance(node, SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        else:
            for key, child in node.value:
                if not isinstance(key, ScalarNode):
                    raise InputError(f"{where}: a key must be text.", "Quote text that has braces.")
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                pending.append((child, depth + 1))


def locate(node: Node, location: Sequence[str | int]) -> tuple[int, str]:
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


def cut_by_comments(path: Path, root: Node) -> Iterator[int]:
    """The lines on which a # that touches the next word ends an unquoted text."""
    text, pending = read_text(path, MOST_BYTES), [root]
    while pending:
        if not isinstance(node := pending.pop(), ScalarNode):
            pending += [item[1] if isinstance(item, tuple) else item for item in node.value]
        elif not node.style and str(node.tag).endswith(":str"):
            rest = text[node.end_mark.index : node.end_mark.index + 3]
            if re.match(r" #\S", rest) or (" " in node.value and re.match(r" # ", rest)):
                yield node.end_mark.line + 1


def _field_names(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from _field_names(field.annotation)
    for argument in get_args(annotation):
        yield from _field_names(argument)
