"""Finds the commands in a pasted text, among prompts and prose. Nothing is run or evaluated."""

import re
from collections.abc import Callable, Iterator

from regbisect.scenario.pasted import bash, windows
from regbisect.scenario.pasted.commands import Statement
from regbisect.scenario.pasted.session import CLIENT, Session
from regbisect.scenario.traffic import Traffic

_MOST_FAILURES = 50  # each costs a parse of the whole text
_MARGIN = re.compile(r"(?:[ \t\xa0]*>+(?=\s|curl))*[ \t\xa0]*(?:(?:[-*]|\d+[.)]) +)?")
_PROMPT = re.compile(
    r"""(?:\(\S+\)\ )?  # a Python environment
    (?: (?P<powershell>PS\b[^>]*>\ *) | (?P<cmd>[A-Za-z]:\\[^>]*>\ *)
      | (?:\[[^]]*\] | [\w.-]+@[^'"|;&$%#]* | [\w~/.:-]+) [$%#>❯]\ +
      | (?:[\w~/.:-]+\ )? [$%❯»λ]\ +
      | ➜\ +\S+ (?:\ git:\S+)? (?:\ ✗)?\ + )""",
    re.VERBOSE,
)
_GOES_ON = re.compile(r"[ \t]*(?:>+ ?|More\? )+")
_BLOCK = re.compile(
    r"(?i:for \w+ in |for ?\(|@?for /|foreach\b|(?:while|until|if) ?(?:[(\[:!]|true|sleep|read))"
    r"|function \w|\w+ ?\(\)|repeat \d|do ?\{|.*(?:\|.*\{|\bdo|\bthen)$"
)
_HELPER = re.compile(
    r"(?:cat|echo|printf|jq|cd|sleep|wait|Start-Sleep|ollama (?:stop|pull|create|cp"
    r"|rm))(?:\s|;|$)|.*[\\|]$"
)
_STRAY = re.compile(r"(-[dHX]|--(data[\w-]*|json|header))[ ='\"]|-(Body|Uri|Method) ")
_POWERSHELL = re.compile(
    r"(?im)\b(invoke-\w+|irm|iwr|foreach\S*|start-sleep) |\s`\s*$|'\{\s*\\\"|\| *% *\{"
    r"|\(\$\w+ *[=)]|^curl.* -(Uri|Body) "
)
_CMD = re.compile(r'(?im)\^\s*$|\^"|"\{\s*""|^@?for /|%[A-Z_]{2,}%')
_SHELLS = {
    "ps1": "powershell",
    "ps": "powershell",
    "pwsh": "powershell",
    "bat": "cmd",
    "batch": "cmd",
}
_PROGRAM = re.compile(
    r"^(import \w[\w., ]*;?$|import .* from ['\"]|from [\w.]+ import |(python3?"
    r"|node) \S+\.\w+|wget -|https? (POST|:))"
    r"|^(time )?(ollama run \S|vllm bench |llama-bench -|guidellm \w|aiperf \w|genai-perf "
    r"|ab -|hey -)"
    r"|\b(requests|httpx|axios)\.post\(|\bollama\.\w+\(|\.create\(|\bfetch\(['\"`]"
)


def read(traffic: Traffic, text: str) -> bool:
    """Whether the text holds any command that makes a request."""
    lines, session = text.split("\n"), Session(traffic)
    has_client = bool(CLIENT.search(text))
    fence, programs, failures, block = "", [], 0, None
    number = 0
    while number < len(lines):
        line, number = lines[number], number + 1
        margin = _MARGIN.match(line)
        start = margin.end() if margin else 0
        prompt = _PROMPT.match(line, start)
        first = line[prompt.end() if prompt else start :]
        if first.startswith("```") and "`" not in first.lstrip("`"):
            fence, block = first.strip("` ").lower(), None
        elif first.startswith(("#", "//", "::", "REM ", "rem ")):
            if CLIENT.search(first):
                traffic.remarks.add("comment", number)
        elif _PROGRAM.search(first) and not CLIENT.search(first):
            programs.append((number, first))
        elif has_client and _STRAY.match(first):
            hint = "End the line before it with a backslash."
            raise traffic.refusal(number, "this option belongs to no command", hint)
        elif has_client and (CLIENT.search(first) or _BLOCK.match(first) or _HELPER.match(first)):
            if block is not None and start > block and CLIENT.search(first):
                raise traffic.script(
                    number, "this request stands in a loop, a branch or a function"
                )
            if spans := [
                span for span in re.findall(r"(?<![\w=\"'])`+([^`]+)`", first) if CLIENT.match(span)
            ]:
                first = "; ".join(spans)
            named = (prompt and prompt.lastgroup) or fence or traffic.path.suffix[1:].lower()
            parse = _shell(_SHELLS.get(named, named), first)
            if statement := parse(_continued(first, lines, number)):
                session.play(statement.commands, number)
                number += statement.lines - 1
            elif CLIENT.search(first) or (failures := failures + 1) > _MOST_FAILURES:
                raise session.unreadable(number, first)
            elif _BLOCK.match(first):
                block = start
    if programs and not session.has_requests:
        number, first = programs[0]
        is_command = re.match(
            r"(time )?(ollama run|vllm|llama-|guidellm|aiperf|genai|python|node|wget|ab "
            r"|hey |http)",
            first,
        )
        kind = "a program's command line" if is_command else "program code"
        raise traffic.script(
            number,
            f"this is {kind}, not a request",
            first.removeprefix("time ")[:200] if is_command else "COMMAND",
        )
    for number, _ in programs:
        traffic.remarks.add("not_read", number)
    return has_client


def _shell(named: str, first: str) -> Callable[[Iterator[str]], Statement | None]:
    """By the prompt, the code fence or the file's name, or else by the command's own spelling."""
    if named == "powershell" or (named != "cmd" and _POWERSHELL.search(first)):
        return windows.powershell
    if named == "cmd" or _CMD.search(first):
        return windows.cmd
    if (
        "curl.exe" in first
        and not first.rstrip().endswith("\\")
        and not re.search(r"<<|'\\''|\$'", first)
    ):
        return windows.powershell if re.search(r"(?<!\w)'", first) else windows.cmd
    return bash.statement


def _continued(first: str, lines: list[str], start: int) -> Iterator[str]:
    """Without the marks of a quotation or of a terminal, as long as every line has them."""
    yield first
    is_marked = True
    for line in map(lines.__getitem__, range(start, len(lines))):
        mark = _GOES_ON.match(line) if is_marked else None
        is_marked = mark is not None
        yield line[mark.end() :] if mark else line
