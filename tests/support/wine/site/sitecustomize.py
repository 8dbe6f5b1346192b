"""Bridges Wine's gaps in each Python that the tests start there. Real Windows needs none of it."""

import _winapi
import errno
import io
import json
import os
import socket
import subprocess
from pathlib import Path

import psutil

_JUNCTION = "junction to "
_readlink, _Popen = Path.readlink, subprocess.Popen


def refuse_link(*_, **__):
    """Wine reports success and makes nothing. Windows refuses a user without the privilege."""
    raise OSError(errno.EINVAL, "A required privilege is not held by the client", None, 1314)


def create_junction(target, link):
    """Wine has none. A file stands in, which can be read and removed but not followed."""
    Path(link).write_text(_JUNCTION + target)


def readlink(path):
    if path.is_file() and (text := path.read_text(errors="replace")).startswith(_JUNCTION):
        return Path(text.removeprefix(_JUNCTION))
    return _readlink(path)


def net_connections(process, kind):
    """Wine gives every socket to process 0."""
    return psutil.net_connections(kind)


class Popen(_Popen):
    """Hands git's commands to git_relay.py, and is finished when it returns."""

    _relayed = False

    def __init__(self, args, *rest, **how):
        if args[0] != "git":
            super().__init__(args, *rest, **how)
            return
        self._relayed, self._how = True, how
        self.args, self.pid, self.returncode = args, 0, None
        self.stdin = self.stdout = self.stderr = None

    def communicate(self, input=None, timeout=None):
        if not self._relayed:
            return super().communicate(input, timeout)
        how = self._how
        given = how["stdin"].read() if hasattr(how.get("stdin"), "read") else input or b""
        env = how.get("env") or os.environ
        asked = {
            "arguments": [*map(str, self.args[1:])],
            "cwd": str(Path(how.get("cwd") or "").absolute()),
            "env": {name: value for name, value in env.items() if name.startswith("GIT_")},
            "input": given.decode("latin-1"),
        }
        with socket.create_connection(("127.0.0.1", 9418)) as relay, relay.makefile("rb") as answer:
            relay.sendall(json.dumps(asked).encode() + b"\n")
            self.returncode, *printed = json.load(answer)
        printed = [text.encode("latin-1") for text in printed]
        self.stdout, self.stderr = io.BytesIO(), io.BytesIO()
        return [data.decode() for data in printed] if how.get("text") else printed


os.symlink = refuse_link
_winapi.CreateJunction = create_junction
Path.readlink = readlink
psutil.Process.net_connections = net_connections
subprocess.Popen = Popen
