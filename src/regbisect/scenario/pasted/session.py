"""Follows pasted commands in their order, as a shell would, and notes the requests they make."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from regbisect.domain.routes import Body, of_url
from regbisect.errors import InputError
from regbisect.files import read_text
from regbisect.scenario import limits
from regbisect.scenario.pasted import clients
from regbisect.scenario.pasted.commands import UNKNOWN, Command
from regbisect.scenario.pasted.lines import CLIENT, STOPS
from regbisect.scenario.records import as_object
from regbisect.scenario.traffic import Sent, Traffic
from regbisect.scenario.values import values

IN_A_BLOCK = "this request stands in a loop, a branch or a function"
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_WRAPPER = re.compile(
    r"(?:(?:time|and|sudo|env|command|exec|nohup|-p|\w+=\S*|timeout \d\S*|/usr/bin/time) )*"
)


class Session:
    def __init__(self, traffic: Traffic) -> None:
        self.has_requests = False
        self.last_line = 0  # the line of the last request
        self._last_name = ""
        self._traffic = traffic
        self._pause = 0.0
        self._overlap = False  # the last request went to the background
        self._in_background = False
        self._has_moved = False
        self._written: dict[str, str] = {}
        self._files: dict[Path, str] = {}
        self._bytes = 0

    def play(self, commands: Sequence[Command], first_line: int) -> None:
        for command in commands:
            line, wrapper = first_line + command.row, _WRAPPER.match(" ".join(command.words))
            name, *arguments = command.words[wrapper[0].count(" ") if wrapper else 0 :] or [""]
            name = PureWindowsPath(name).name.lower().removesuffix(".exe").lstrip("@")
            if name in ("curl", *clients.CMDLETS):
                is_cmdlet = name != "curl" or {"-uri", "-body"} & {*map(str.lower, arguments)}
                call = clients.cmdlet(arguments) if is_cmdlet else clients.curl(arguments)
                self._call(call, command, line)
            elif CLIENT.search(" ".join(command.words)):
                cause = "this request stands within a sentence or another program's command"
                raise self._traffic.script(line, f"{cause}, and not on a line of its own")
            else:
                self._other(name, arguments, command, line)

    def overwrite(self, files: Iterable[str]) -> None:
        """Notes files that the paste changes, so that those beside the scenario are not used."""
        self._written |= {PureWindowsPath(file.strip("'\"")).name: UNKNOWN for file in files}

    def unreadable(self, line: int, text: str) -> InputError:
        if re.search("[‘’“”]", text):
            return self._traffic.refusal(
                line, "it has typographic quotes", "Type plain ones in their place."
            )
        cause = "a quote is never closed, or the command breaks off"
        return self._traffic.refusal(line, cause, "Paste the whole command, on lines of its own.")

    def _other(self, name: str, arguments: list[str], command: Command, line: int) -> None:
        if command.stdout_file:
            self._written[Path(command.stdout_file).name] = command.printed
        # `cd "$(dirname "$0")"` stays in the scenario's folder.
        self._has_moved |= name == "cd" and self._last_name != "dirname"
        self._last_name = name
        match [name, *arguments]:
            case ["wait", *_]:
                self._overlap = self._in_background = False
            case ["sleep" | "start-sleep", _, *_] | ["timeout", "/t", *_] if not command.repeats:
                if UNKNOWN in "".join(arguments):
                    raise self._traffic.script(line, "this pause comes from the shell")
                unit = 0.001 if arguments[0].lower().startswith("-m") else 1
                for word in arguments:
                    if found := re.fullmatch(r"(\d{0,5}\.?\d{1,5})([smh]?)", word):
                        self._pause += float(found[1]) * unit * _SECONDS[found[2]]
            case ["ollama", "stop", model] | ["docker" | "podman", *_, "ollama", "stop", model]:
                if UNKNOWN in model or command.repeats:
                    raise self._traffic.script(line, "this command depends on the shell")
                self._add(line, "/api/generate", {"model": model, "keep_alive": 0}, "POST", command)
            case ["ollama", "create" | "cp" | "pull" | "rm" as verb, *_]:
                self._traffic.remarks.add("managing", line, f"ollama {verb}")
            case ["ollama", "run", *_]:
                self._traffic.remarks.add("not_read", line)
            case _ if STOPS.search(" ".join(command.words)):
                self._traffic.remarks.add("unclear", line)

    def _call(self, call: clients.Call, command: Command, line: int) -> None:
        traffic = self._traffic
        if command.repeats:
            raise traffic.script(line, IN_A_BLOCK)
        if any(value[:1] in ("‘", "“") for _, value in call.data):
            raise self.unreadable(line, "“")
        paths = "".join(map(of_url, call.urls))
        if not (call.data or call.method or call.strange) and UNKNOWN in paths:
            traffic.remarks.add("unclear", line)  # The command is probably a download.
            return
        texts = [self._data(flag, value, command, line) for flag, value in call.data]
        if UNKNOWN in "".join([*texts, call.strange or "", paths]):
            raise traffic.script(line, "a part of this request comes from the shell")
        if call.strange:
            raise traffic.script(line, f"cannot tell what {call.strange[:40]} sends")
        if not call.urls or any(url.endswith((":", "://")) for url in call.urls):
            raise traffic.refusal(line, "this command has no URL", "Add it; any host will do.")
        data_line = line + max(0, command.data_row - command.row)
        bodies = [body for _, body in values(traffic.path, "&".join(texts), data_line)]
        if bodies[1:]:
            raise traffic.refusal(line, "the body holds several JSON values", "Send one at a time.")
        if call.has_headers:
            traffic.remarks.add("headers", line)
        for url in call.urls:
            body = as_object(traffic, line, bodies[0]) if bodies else {}
            self._add(line, url, body, call.method or ("POST" if call.data else "GET"), command)

    def _add(self, line: int, url: str, body: Body, method: str, command: Command) -> None:
        if self._in_background and not self._overlap:
            self._traffic.remarks.add("waits_for_all", line)
        self._traffic.add(Sent(line, url, body, method, self._pause, self._overlap))
        self._in_background = command.background or self._overlap
        self.has_requests |= method == "POST"
        self.last_line, self._pause, self._overlap = line, 0, command.background

    def _data(self, flag: str, value: str, command: Command, line: int) -> str:
        if flag == "--data-raw" or not value.startswith("@"):
            return value
        name = command.stdin_file if value in ("@-", "@/dev/stdin") else value[1:]
        text = (command.stdin or UNKNOWN) if name is None else self._file(name, line)
        return text if flag in ("--data-binary", "--json") else re.sub("[\r\n]", "", text)

    def _file(self, name: str, line: int) -> str:
        """Only from the scenario's own folder: the paste may be a stranger's."""
        given, folder = PureWindowsPath(name), self._traffic.path.parent
        if UNKNOWN in given.name or (self._has_moved and not given.anchor):
            return UNKNOWN
        if given.name in self._written:
            return self._written[given.name]
        file = folder.joinpath(*given.parts)
        if given.anchor or ".." in given.parts or UNKNOWN in name or not file.is_file():
            file = folder / given.name
            self._traffic.remarks.add("moved_file", line, given.name)
        if not file.is_file() or self._files.setdefault(file, str(given)) != str(given):
            hint = "Put each body's file in the scenario's folder, under a name of its own."
            raise self._traffic.refusal(line, f"there is no file {name} beside the scenario", hint)
        self._bytes += file.stat().st_size
        limits.check_bytes(self._traffic.path, self._bytes)
        return read_text(file, limits.MOST_BYTES)
