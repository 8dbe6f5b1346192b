"""Polls every probe while the work is done, and keeps all that they read."""

import time
from contextlib import ExitStack

from regbisect.execute import probes
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.sampler import Sampler

DELAYS = (0.0, 0.3, 0.6)


class Recording(GpuWatch):
    """Keeps every reading, and what the driver said whenever that changed."""

    def __init__(self, probe):
        super().__init__([probe], keep_samples=True)
        self.name, self.window = probe.name, probe.window
        self.readings, self.raw = [], []

    def poll(self, pids):
        asked = time.perf_counter()
        busy = super().poll(pids)
        if busy is not None:
            self.readings.append((asked, time.perf_counter(), busy, self.probe.basis))
            said = self.probe.raw(pids)
            if not self.raw or self.raw[-1]["said"] != said:
                self.raw.append({"time": asked, "said": said})
        return busy

    def saved(self):
        failure = self.why_no_activity if self.probe else self.why_absent
        about = {"window": self.window, "failure": failure}
        return about | {"readings": self.readings, "raw": self.raw}


def record(server, repeat):
    recordings = [Recording(probe) for probe in probes.detect()]
    requests = []
    with server as work, ExitStack() as samplers:
        for recording in recordings:
            samplers.enter_context(Sampler(work.processes, recording, 0))
        wait_until_idle(recordings)
        for delay in DELAYS * repeat:
            requests.append({"delay": delay} | work.request(delay))
            wait_until_idle(recordings)
        pids = [process.pid for process in work.processes()]
    readings = {recording.name: recording.saved() for recording in recordings}
    return {"device": work.device, "pids": pids, "requests": requests, "probes": readings}


def wait_until_idle(recordings):
    since = time.perf_counter()
    for recording in recordings:
        recording.wait_until_idle(since)
