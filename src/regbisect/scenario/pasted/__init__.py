"""Finds the commands in a pasted text, among prompts and prose. Nothing is run or evaluated."""

import re
from collections.abc import Callable, Iterator

from regbisect.scenario.pasted import bash, lines, windows
from regbisect.scenario.pasted.commands import Statement
from regbisect.scenario.pasted.lines import CLIENT
from regbisect.scenario.pasted.session import IN_A_BLOCK, Session
from regbisect.scenario.traffic import Traffic

Shell = Callable[[Iterator[str]], Statement | None]
_MOST_FAILURES = 50  # Each failure costs a parse of the whole text.
_POWERSHELL = re.compile(
    r"(?im)\b(invoke-\w+|irm|iwr|start-\w+|measure-command) |(^|\| *)foreach|\s`\s*$|\| *% *\{"
    r"|\(\$\w+ *[=)]|^curl.* -(Uri|Body) "
)
_CMD = re.compile(r'(?im)\^\s*$|\^"|"\{\s*""|^@?for /|%[A-Z_]{2,}%')
_SHELLS: dict[str, Shell] = {
    **dict.fromkeys(("powershell", "ps1", "ps", "pwsh"), windows.powershell),
    **dict.fromkeys(("bat", "batch"), windows.batch),
    "cmd": windows.cmd,
}


def read(traffic: Traffic, text: str) -> bool:
    """Whether the text holds any command that makes a request."""
    text = re.sub(r"(?ms)^<#.*?(#>|\Z)", lambda comment: comment[0].replace("\n", "\n#")[1:], text)
    reader = _Reader(traffic, text.split("\n"))
    number = 1
    while number <= len(reader.rows):
        number += reader.read(number)
    if reader.programs and not reader.session.has_requests:
        number, line = reader.programs[0]
        if lines.PROGRAM_LINE.search(line):
            cause = "this is a program's command line, not a request"
            raise traffic.script(number, cause, line.removeprefix("time ")[:200])
        raise traffic.script(number, "this is program code, not a request")
    for number, _ in reader.programs:
        traffic.remarks.add("not_read", number)
    return reader.has_client


class _Reader:
    def __init__(self, traffic: Traffic, rows: list[str]) -> None:
        self.traffic, self.rows = traffic, rows
        self.has_client = any(
            CLIENT.search(one) and not lines.only_names_a_client(one) for one in rows
        )
        self.session = Session(traffic)
        self.programs: list[tuple[int, str]] = []
        self._fence, self._failures = "", 0
        self._block: tuple[int, int] | None = None  # line and indent of an unparsed block

    def read(self, number: int) -> int:
        """Returns how many lines that took."""
        row, traffic = self.rows[number - 1], self.traffic
        margin = lines.MARGIN.match(row)
        indent = margin.end() if margin else 0
        prompt = lines.PROMPT.match(row, indent)
        first = row[prompt.end() if prompt else indent :]
        if first.startswith("```") and "`" not in first.lstrip("`"):
            self._fence, self._block = first.strip("` ").lower(), None
            return 1
        if first.startswith(("#", "//", "::", "REM ", "rem ")):
            if CLIENT.search(first):
                traffic.remarks.add("comment", number)
            return 1
        line = lines.command_in(first)
        self.session.overwrite(map("".join, lines.WRITES.findall(line)))
        is_program = lines.PROGRAM_LINE.search(first) or lines.PROGRAM_CODE.search(first)
        if is_program and not CLIENT.search(first):
            self.programs.append((number, first))
        elif self.has_client and self._is_to_parse(number, line, indent):
            named = (prompt and prompt.lastgroup) or self._fence or traffic.path.suffix[1:].lower()
            is_marked = bool(prompt) or ">" in row[:indent]
            for shell in _shells(named, line):
                if statement := shell(self._continued(line, number, is_marked=is_marked)):
                    self.session.play(statement.commands, number)
                    return statement.lines
            self._failures += 1
            if CLIENT.search(line) or lines.STOPS.search(line) or self._failures > _MOST_FAILURES:
                raise self.session.unreadable(number, line)
            if lines.OPENS.match(line):
                self._block = number, indent
        return 1

    def _is_to_parse(self, number: int, line: str, indent: int) -> bool:
        traffic, last = self.traffic, self.session.last_line
        if lines.STRAY.match(line) and not self.rows[number - 1][:indent].strip(" \t>"):
            hint = "End the line before it with a backslash."
            raise traffic.refusal(number, "this option belongs to no command", hint)
        is_inside = self._block and last > self._block[0]
        if (is_inside and lines.CLOSES.match(line)) or (last and lines.JUMPS.match(line)):
            raise traffic.script(last, IN_A_BLOCK)
        is_talk = lines.is_prose_or_a_reply(line) or lines.only_names_a_client(line)
        if not is_talk and CLIENT.search(line):
            if self._block and indent > self._block[1]:
                raise traffic.script(number, IN_A_BLOCK)
            return True
        is_mention = lines.STOPS.search(line) and (is_talk or "`" in line)
        if is_mention or lines.only_names_a_client(line) or lines.RESTARTS.search(line[:200]):
            traffic.remarks.add("unclear", number)
            return False
        return not is_talk and bool(
            lines.OPENS.match(line) or lines.HELPER.match(line) or lines.STOPS.search(line)
        )

    def _continued(self, first: str, number: int, *, is_marked: bool) -> Iterator[str]:
        """Yields the lines without a quotation's or a terminal's marks, while each has them."""
        yield first
        is_marked |= first.rstrip().endswith(("\\", "`", "^", "{"))
        for row in map(self.rows.__getitem__, range(number, len(self.rows))):  # A slice would copy.
            mark = lines.GOES_ON.match(row) if is_marked else None
            is_marked = mark is not None
            yield row[mark.end() :] if mark else row


def _shells(named: str, line: str) -> list[Shell]:
    """Goes by the prompt, the code fence or the file's name, unless the spelling contradicts it."""
    bare, shell = re.sub(r"(?<=\s)'[^']*'?|\\''[^']*'", "''", line), _SHELLS.get(named)
    if re.match(r"repeat \d", line):  # Bash would take this loop of zsh's for a program.
        return []
    if line.rstrip().endswith(" \\") or re.search(r"<<|'\\''|\$'", line):
        return [bash.statement] if shell is not windows.powershell else [bash.statement, shell]
    if shell is windows.powershell and re.search(r'\s"\{\s*\\"', bare):
        return [windows.cmd]
    if shell in (windows.cmd, windows.batch) and re.search(r"\s'\{", line):
        return [bash.statement]
    if not shell and (_POWERSHELL.search(bare) or re.search(r"[ d=]'\{\s*\\\"", line)):
        return [windows.powershell]
    if not shell and _CMD.search(bare):
        return [windows.cmd]
    if not shell and "curl.exe" in line:
        shell = windows.powershell if re.search(r"(?<!\w)'", line) else windows.cmd
    if not shell:
        return [bash.statement]
    is_plain_curl = line.startswith("curl") and not line.rstrip().endswith("`")
    return [shell, bash.statement] if is_plain_curl else [shell]
