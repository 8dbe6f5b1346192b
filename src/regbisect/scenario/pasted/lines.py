"""What a line of a pasted text looks like, before any grammar has seen it."""

import re

MARGIN = re.compile(r"(?:[ \t\xa0]*>+(?=\s|curl))*[ \t\xa0]*(?:(?:[-*]|\d+[.)]) +)?")
# Some shells put no space after their prompt, and some writers leave it out.
_GAP = r"(?:\ +|(?=(?:curl(?:\.exe)?|ollama|sleep)\ +[^=\s]))"
PROMPT = re.compile(
    r"""(?:\{".*\}%?)?  # a reply without a line break
    (?:\(\S+\)\ )?  # a Python environment
    (?: (?P<powershell>PS\b[^>]*>\ *) | (?P<cmd>[A-Za-z]:\\[^>]*>\ *)
      | (?:\[[^]]*\] | [\w.-]+@[^'"|;&$%#]* | [\w.-]+:\S+\ \w+ | [\w~/.:└╰─-]+) [$%#>❯] GAP
      | (?:[\w~/.:-]+\ )? [$%❯»λ] GAP
      | ➜\ +\S+ (?:\ git:\S+)? (?:\ ✗)?\ + )""".replace("GAP", _GAP),
    re.VERBOSE,
)
GOES_ON = re.compile(r"[ \t]*(?:>+ ?|More\? |(?:d?quote|heredoc)> )+")
CLIENT = re.compile(
    r"(?im)\b(?:curl(?:\.exe)?|invoke-restmethod|invoke-webrequest|irm|iwr)[ \t\xa0]+"
    r"(?:-\S|[\"'$%^@`\\]|localhost|[\w.\[\]:<>{}-]+[:/][\w/])"
)
OPENS = re.compile(
    r"(?i:for \w+ (?:in |\()|for ?\(|@?for /|foreach\b|case \S+ in|repeat \d|do ?\{"
    r"|(?:while|until|if) ?(?:[(\[:!]|true|test|sleep|read)|function \w|[\w-]+ ?\(\))"
    r"|[({]$|(?![\"'\[\]{}]).*(?:\{| -l?c ['\"]|\bdo|\bthen)$"
)
CLOSES = re.compile(r"(?:done|end|esac|fi|[})][ })]*)(?: *[;&|>].*)?$")
JUMPS = re.compile(r"(?i)(?:if .* )?goto :?(?!eof)\w+$")
HELPER = re.compile(
    r"(?:cat|echo|printf|jq|cd|sleep|wait|Start-Sleep|timeout /t|ollama (?:pull|create|cp|rm))"
    r"(?:\s|;|$)|(?!\|).*[\\|]$|.*; *sleep \d"
)
STOPS = re.compile(r"\bollama(?:\.exe)? stop\b")
RESTARTS = re.compile(r"(?i)\b(?:(?:systemctl|docker|compose|services?) .*restart|pkill|killall)\b")
WRITES = re.compile(
    r"(?i)(?:>|\btee|Set-Content|Out-File)(?: +-\w+)* *([^\s>]+)"
    r"|^(?:cp|mv|copy|sed -i\S*) .*?(\S+)$"
)
STRAY = re.compile(r"(-[dHX]|--(data[\w-]*|json|header))[ ='\"]|-(Body|Uri|Method) ")
PROGRAM_LINE = re.compile(
    r"^(?:python3?|node) (?:-m \w|\S+\.\w+)|^(?:wget -|(?:https?|xh|curlie) (?i:post|:|http))"
    r"|(?:^|^time |[|;] ?|=\S+ |; do |^(?:sudo )?docker .* )ollama(?:\.exe)? run \S"
    r"|^(?:time )?(?:vllm bench |\S*llama-bench(?:\.exe)? -|guidellm \w|aiperf \w|genai-perf "
    r"|ab -|hey -)"
)
PROGRAM_CODE = re.compile(
    r"^(import \w[\w., ]*;?$|import .* from ['\"]|from [\w.]+ import )"
    r"|\b(requests|httpx|axios)\.post\(|\bollama\.\w+\(|\.create\(|\bfetch\(['\"`]"
)
_ARGUMENTS = re.compile(r"[/$%@{\\^]|:\d|\s`\s*$")
_APOSTROPHE = re.compile(r"[^'\"]*[A-Za-z]'(?:[stmd]|ll|re|ve)\b")


def only_names_a_client(line: str) -> bool:
    """Whether the line makes no request, as with `curl --version` or a sentence about curl."""
    client = CLIENT.search(line)
    return bool(client and not _ARGUMENTS.search(line, client.start()))


def is_prose_or_a_reply(line: str) -> bool:
    return line.startswith('{"') or bool(_APOSTROPHE.match(line) and not CLIENT.search(line))


def command_in(line: str) -> str:
    """Strips the Markdown, the remark and the placeholders that a writer put around a command."""
    if not CLIENT.search(line.partition("`")[0]):
        spans = re.findall(r"(?<![\w=\"'])`+([^`]+)`", line)
        if spans == [line.strip("`. ")]:
            line = spans[0]
        elif any(map(CLIENT.match, spans)):
            line = "; ".join(span for span in spans if CLIENT.match(span) or STOPS.match(span))
    line = re.sub(r"^time (?=for |while )|(?<=['\"]) +(?:<-+|//) [^'\"]{0,200}$", "", line)
    head, brace, rest = re.sub(r"  \([\w .,]{1,80}\)$", "", line).partition("{")
    return re.sub(r"(?<=[/: ])<[\w.-]+>(?=[:/])", "host", head) + brace + rest
