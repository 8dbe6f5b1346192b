"""What the shells' grammars give us: commands, with their words as the program would get them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from itertools import islice

from tree_sitter import Language, Node, Parser

UNKNOWN = "\0"  # This stands for whatever only running the shell would tell.


@dataclass
class Command:
    row: int  # from the first line of its statement
    words: list[str]
    data_row: int = 0  # where its first brace stands
    stdin: str | None = None
    stdin_file: str | None = None
    stdout_file: str | None = None
    repeats: bool = False  # In a loop, a branch or a function, it may run any number of times.
    background: bool = False

    @property
    def printed(self) -> str:
        match self.words:
            case ["cat"] | ["cat", "-"]:
                return self.stdin or UNKNOWN
            case ["echo", "-n", text] | ["echo", text] | ["printf", "%s" | "%s\\n", text]:
                return text
            case ["printf", text] if not {"%", "\\"} & set(text):
                return text
        return UNKNOWN


@dataclass
class Statement:
    lines: int
    commands: list[Command] = field(default_factory=list)


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def brace_row(node: Node) -> int:
    return node.start_point.row + text_of(node).partition("{")[0].count("\n")


def first_statement(grammar: str, lines: Iterator[str]) -> tuple[Node, int] | None:
    """The tree of the statement that starts on the first line, and its number of lines.

    Prose may follow, which no grammar takes. So we look at ever more lines, until a whole
    statement ends before they do.
    """
    parser, window = _parser(grammar), list[str]()
    while True:
        wanted = len(window) + 2
        more = list(islice(lines, wanted))
        window += more
        size = _extent(parser.parse(_encoded(window)).root_node)
        if size < len(window) or len(more) < wanted:
            # After a mistake the parser may have cut the statement short.
            for end in range(size, min(len(window), size + 30) + 1):
                if window[end - 1].endswith(("\\", "`")):
                    continue
                root = parser.parse(_encoded(window[:end])).root_node
                if not root.has_error:
                    return root, end
        if len(more) < wanted:
            return None


def _extent(root: Node) -> int:
    """The lines of all that starts before the first line break between statements."""
    last = 0
    for child in root.children:
        for node in child.children if child.type == "statement_list" else [child]:
            if node.start_point.row > last:
                return last + 1
            if not node.is_error:
                last = max(last, node.end_point.row - (node.end_point.column == 0))
    return last + 1


def _encoded(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


@cache
def _parser(grammar: str) -> Parser:
    return Parser(Language(import_module(f"tree_sitter_{grammar}").language()))
