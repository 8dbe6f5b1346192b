"""A server that waits, runs a real kernel, and then sends one token. It needs only the driver.

The wait and the kernel's length, in seconds, come from the request or from timing.json in its
working folder.
"""

import ctypes
import json
import sys
import time
from ctypes import byref, c_int, c_uint64, c_void_p
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

# One thread watches the GPU's nanosecond clock. The driver compiles this for any GPU since Maxwell.
PTX = """
.version 6.0
.target sm_50
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .pred %early;
    .reg .u64 %length, %now, %end;

    ld.param.u64 %length, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, %length;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra AGAIN;
    ret;
}
"""


class Gpu:
    def __init__(self):
        self._driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        device, context, module, self._spin = c_int(), c_void_p(), c_void_p(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuModuleLoadData", byref(module), PTX.encode())
        self._call("cuModuleGetFunction", byref(self._spin), module, b"spin")
        self.work(0.001)  # the first launch of a kernel also loads it

    def work(self, seconds):
        """When the kernel began and ended, on a clock that all processes share."""
        length = c_uint64(round(seconds * 1e9))
        parameters = (c_void_p * 1)(ctypes.addressof(length))
        began = time.perf_counter()
        self._call("cuLaunchKernel", self._spin, *[1] * 6, 0, None, parameters, None)
        self._call("cuCtxSynchronize")
        return began, time.perf_counter()

    def _call(self, name, *arguments):
        if status := getattr(self._driver, name)(*arguments):
            sys.exit(f"error: {name} failed with CUDA error {status}")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer({"models": []})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not body.get("prompt"):  # it only asks us to load the model
            return self._answer({"done": True})
        timing = body.get("timing") or json.loads(Path("timing.json").read_text())
        time.sleep(timing["wait"])
        kernel = self.server.gpu.work(timing["kernel"])
        return self._answer({"response": "word", "done": True, "eval_count": 1, "kernel": kernel})

    def _answer(self, message):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(message).encode() + b"\n")

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    gpu = Gpu()
    # One thread serves, since a CUDA context is current in one thread only.
    server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    server.gpu = gpu
    print(server.server_port, flush=True)
    server.serve_forever()
