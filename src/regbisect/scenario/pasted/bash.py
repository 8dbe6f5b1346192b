"""Commands for sh, bash and zsh."""

import codecs
import re
from collections.abc import Iterator

from tree_sitter import Node

from regbisect.scenario.pasted.commands import (
    UNKNOWN,
    Command,
    Statement,
    brace_row,
    first_statement,
    text_of,
)

_CONDITIONAL = (
    "for_statement",
    "c_style_for_statement",
    "while_statement",
    "if_statement",
    "case_statement",
    "function_definition",
)
_EXPANSION = r"\$[\w{(@*#?$!-]|`"
_GAP = "\1"  # a no-break space, which web pages put between words


def statement(lines: Iterator[str]) -> Statement | None:
    # Spaces after a backslash come from the paste, not from the user's terminal.
    found = first_statement("bash", (re.sub(r"\\[ \t]+$", r"\\", line) for line in lines))
    return Statement(found[1], _commands(found[0])) if found else None


def _commands(node: Node) -> list[Command]:
    if node.type == "command":
        return _simple(node)
    found: list[Command] = []
    previous: list[Command] = []
    for child in node.children:
        if child.type.endswith("_redirect"):
            if previous:
                found += _redirect(previous[-1], child)
        elif child.type == "&":
            for command in previous:
                command.background = True
                # A replay cannot keep a chain of requests in order in the background.
                command.repeats |= sum("curl" in one.words for one in previous) > 1
        elif own := _commands(child):
            joint = child.prev_sibling.type if child.prev_sibling else ""
            if joint == "|" and previous:
                _pipe(previous[-1], own[-1] if child.type == "command" else own[0])
            for command in own:
                command.repeats |= node.type in _CONDITIONAL or joint == "||"
            found, previous = found + own, own
    return found


def _simple(node: Node) -> list[Command]:
    """Returns the command, after those that run within its words."""
    parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    command = Command(node.start_point.row, _words(parts), brace_row(node))
    inner = [one for child in node.children for one in _commands(child)]
    for child in node.children:
        if child.type.endswith("_redirect"):
            inner += _redirect(command, child)
    return [*inner, command]


def _pipe(source: Command, sink: Command) -> None:
    if source.words[:1] == ["cat"] and len(source.words) == 2:
        sink.stdin_file = source.words[1]
    else:
        sink.stdin = source.printed


def _redirect(command: Command, node: Node) -> list[Command]:
    """The grammar puts what follows a redirection on its line within it."""
    parts = {child.type: child for child in node.children}
    if node.type == "herestring_redirect":
        command.stdin = "".join(_words(node.named_children[-1:]))
    elif node.type == "file_redirect":
        target, *rest = _words(node.children_by_field_name("destination")) or [""]
        command.words += rest
        if "<" in parts:
            command.stdin_file = target
        elif "file_descriptor" not in parts:
            command.stdout_file = target
    else:
        body = text_of(parts["heredoc_body"]) if "heredoc_body" in parts else ""
        is_quoted = re.search(r"['\"\\]", text_of(parts["heredoc_start"]))
        command.stdin = body if is_quoted else _expanded(body, "$`\\\\")
        command.words += _words(node.children_by_field_name("argument"))
        for inner in node.children_by_field_name("redirect"):
            _redirect(command, inner)
        rest_of_line = node.children_by_field_name("right")
        if "pipeline" in parts:
            rest_of_line.append(parts["pipeline"])
        later = [one for part in rest_of_line for one in _commands(part)]
        if later and "pipeline" in parts:
            _pipe(command, later[0])
        return later
    return []


def _words(nodes: list[Node]) -> list[str]:
    """Nodes that touch are one word, whatever the grammar made of them."""
    joined = ""
    for before, node in zip([None, *nodes], nodes, strict=False):
        if before is not None and before.end_byte != node.start_byte:
            joined += _GAP
        joined += _literal(node)
    return re.split(f"{_GAP}+", joined.rstrip(_GAP)) if nodes else []


def _literal(node: Node) -> str:
    text = text_of(node)
    match node.type:
        case "concatenation" | "command_name":
            return "".join(map(_literal, node.children))
        case "raw_string":
            return text[1:-1]
        case "string":
            return _expanded(text[1:-1], '$`"\\\\')
        case "ansi_c_string":
            return _ansi_c(text[2:-1])
        case "word" | "number" | "$":
            return _expanded(text.replace("\xa0", _GAP), "\\s\\S")
    return UNKNOWN


def _expanded(text: str, escapable: str) -> str:
    pattern = rf"\\\n|\\([{escapable}])|({_EXPANSION})"
    return re.sub(pattern, lambda found: UNKNOWN if found[2] else found[1] or "", text)


def _ansi_c(text: str) -> str:
    """Bash means bytes by \\xNN, and browsers that write it mean characters."""

    def decoded(escapes: re.Match[str]) -> str:
        characters = codecs.decode(escapes[0], "unicode_escape")
        try:
            return characters.encode("latin-1").decode()
        except UnicodeError:
            return characters.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    return re.sub(
        r"""(?:\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|[0-3]?[0-7]{1,2}|[abfnrtv'"\\]))+""",
        decoded,
        text,
    )
