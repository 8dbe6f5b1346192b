"""Stands in for a user's Ollama. While it holds its one model, it has a runner as a child."""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

HELD = []  # Each entry is a runner and what `/api/ps` says of it.


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"version": "0.20.0", "models": [model for _, model in HELD]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body.get("keep_alive") == 0:
            for runner, _ in HELD:
                runner.kill()
                runner.wait()
            HELD.clear()
        elif self.path == "/api/generate" and not HELD:
            runner = subprocess.Popen([sys.argv[0], "runner"], stdout=subprocess.PIPE)
            runner.stdout.readline()
            context = body["options"]["num_ctx"]
            HELD.append((runner, {"name": "huge", "size": 10**15, "context_length": context}))
        self.answer({"response": "a", "done": True})

    def answer(self, message):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(message).encode())


if sys.argv[1] == "runner":
    print(flush=True)
    time.sleep(600)
else:
    host, port = os.environ["OLLAMA_HOST"].split(":")
    HTTPServer((host, int(port)), Handler).serve_forever()
