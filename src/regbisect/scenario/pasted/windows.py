"""Commands for PowerShell and cmd.exe."""

import re
from collections.abc import Iterator
from itertools import takewhile

import mslex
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
    "foreach_statement",
    "while_statement",
    "do_statement",
    "if_statement",
    "switch_statement",
    "function_statement",
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def powershell(lines: Iterator[str]) -> Statement | None:
    # The grammar knows neither --flag=value nor -d'value'.
    spaced = (
        re.sub(
            r"(?<=\s)(?:(--data(?:-\w+)?)=|(-d)(?=['\"]))",
            r"\1\2 ",
            line.rstrip(" \t") if line.rstrip().endswith("`") else line,
        )
        for line in lines
    )
    found = first_statement("powershell", spaced)
    return Statement(found[1], [*_commands(found[0], repeats=False)]) if found else None


def batch(lines: Iterator[str]) -> Statement:
    """In a file, a per cent sign is doubled, or starts an argument."""
    pattern = r"%%(?![A-Za-z]\b)|%[\d*~]|![A-Za-z_]\w*!"
    return cmd(re.sub(pattern, lambda at: "%" if at[0] == "%%" else UNKNOWN, one) for one in lines)


def cmd(lines: Iterator[str]) -> Statement:
    """A quotation ends with its line here, so no statement is ever left open."""
    parts = [next(lines).rstrip()]
    while parts[-1].endswith("^"):
        parts[-1:] = [parts[-1][:-1], next(lines, "").rstrip()]
    if parts[-1].endswith("("):  # the block of a `for` or an `if`
        parts += [f" & {inner}" for inner in takewhile(lambda one: one.strip() != ")", lines)]
    line = re.sub(r"%[A-Za-z_]\w*%|%%[A-Za-z]\b", UNKNOWN, "".join(parts))
    is_block = line.lstrip("@").lower().startswith(("for ", "if "))
    commands = []
    for found in re.finditer(r'(\|\||)((?:\^.|"[^"]*"?|>&|[^&|])+)', line):
        quoted, quote, rest = found[2].rpartition('"')
        plain = quoted + quote + re.sub(r"\s\d?>>? *\S+", "", rest)
        words = mslex.split(plain, check=False, ucrt=True)
        commands.append(Command(0, words, repeats=bool(found[1]) or is_block))
    return Statement(len(parts), commands)


def _commands(node: Node, *, repeats: bool) -> Iterator[Command]:
    repeats |= node.type in _CONDITIONAL
    if node.type == "command":
        command = Command(node.start_point.row, _words(node), brace_row(node), repeats=repeats)
        # Any other command may run its script block as often as it likes.
        repeats |= [word.lower() for word in command.words[:1]] != ["measure-command"]
        yield command
    for child in node.children:
        yield from _commands(child, repeats=repeats)


def _words(command: Node) -> list[str]:
    words = [text_of(name) for name in command.children_by_field_name("command_name")]
    for elements in command.children_by_field_name("command_elements"):
        for node in elements.children:
            if node.type == "stop_parsing":
                words += mslex.split_ucrt(text_of(node).removeprefix("--%"))
            elif node.type not in ("command_argument_sep", "redirection"):
                words.append(_literal(node))
    return words


def _literal(node: Node) -> str:
    while node.child_count == 1:
        node = node.children[0]
    text = text_of(node)
    match node.type:
        case "verbatim_string_characters":
            return _for_a_program(text[1:-1].replace("''", "'"))
        case "verbatim_here_string_characters":
            return text[2:-2].strip("\n")
        case "expandable_string_literal":
            return _for_a_program(_expanded(text[1:-1], '|"(")'))
        case "expandable_here_string_literal":
            return _expanded(text[2:-2].strip("\n"), "")
        case "generic_token" | "command_parameter" | "decimal_integer_literal" | "real_literal":
            return _expanded(text, "")
    return UNKNOWN


def _expanded(text: str, doubled: str) -> str:
    def piece(found: re.Match[str]) -> str:
        if found[0].startswith("`u{"):
            return chr(int(found[0][3:-1], 16))
        return UNKNOWN if found[0][0] == "$" else _ESCAPES.get(found[0][1], found[0][1])

    return re.sub(rf"(?s)`u\{{[\da-fA-F]{{1,5}}\}}|`.|\$[\w{{(]{doubled}", piece, text)


def _for_a_program(word: str) -> str:
    """Before 7.3, PowerShell leaves the quotes within a word for the program to unescape."""
    return "".join(mslex.split_ucrt(f'"{word}"')) if re.match(r'\s*\{\s*\\"', word) else word
