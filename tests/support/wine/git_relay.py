"""Runs Linux's git for the Python under Wine, which has none, and cannot wait for Linux's.

It listens in Wine's private network namespace. Drive Z: is Linux's root.
"""

import json
import os
import re
import socketserver
import subprocess
from pathlib import Path

_DRIVE = re.compile(r"(?i)\bZ:[\\/].*")


def for_linux(text):
    return _DRIVE.sub(lambda path: path[0][2:].replace("\\", "/"), text)


class Git(socketserver.StreamRequestHandler):
    def handle(self):
        asked = json.loads(self.rfile.readline())
        folder = Path(for_linux(asked["cwd"]))
        for file in (folder / ".git", folder / "objects/info/alternates"):  # these hold paths
            if file.is_file() and _DRIVE.search(text := file.read_text()):
                file.write_text(for_linux(text))
        ran = subprocess.run(
            ["git", *map(for_linux, asked["arguments"])],
            cwd=folder,
            env=os.environ | {name: for_linux(value) for name, value in asked["env"].items()},
            input=asked["input"].encode("latin-1"),
            capture_output=True,
        )
        answer = [ran.returncode, ran.stdout.decode("latin-1"), ran.stderr.decode("latin-1")]
        self.wfile.write(json.dumps(answer).encode())


socketserver.ThreadingTCPServer(("127.0.0.1", 9418), Git).serve_forever()
