"""Whether our client keeps a load's times, against a server that does next to nothing."""

import asyncio
import multiprocessing
import socket
import time

import numpy as np
from tabulate import tabulate

from regbisect.domain.workload import Model, ModelFiles, Request
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.replay import Replay
from regbisect.execute.sampler import Sampler
from regbisect.servers.client import connect
from regbisect.servers.protocols import PROTOCOLS

RATE, REQUESTS = 500, 5000
CHUNKS, GAP = 8, 0.075  # so that a reply lasts 0.6 s, and about 300 are open


async def stream(reader, writer):
    await reader.readuntil(b"}")
    writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
    for _ in range(CHUNKS):
        writer.write(b'{"response":"word"}\n')
        await asyncio.sleep(GAP)
    writer.write(b'{"done":true}\n')
    writer.close()


async def serve_on(listener):
    await (await asyncio.start_server(stream, sock=listener, backlog=1024)).serve_forever()


def serve(listener):
    asyncio.run(serve_on(listener))


def one_launch(port):
    sampler = Sampler(list, GpuWatch([], keep_samples=False), time.perf_counter())
    with connect(port, 60) as client, sampler:
        replay = Replay(
            client, PROTOCOLS["ollama"], ModelFiles(Model("m", ""), "m"), sampler, False
        )
        exchanges = replay.play(
            [Request("", "/api/generate", {"prompt": "x"}, REQUESTS, rate=RATE)]
        )
    sent, ended = (
        np.sort([getattr(one.reply, end) for one in exchanges]) for end in ("sent", "finished")
    )
    in_flight = np.arange(REQUESTS) - np.searchsorted(ended, sent)
    late = 1000 * np.percentile([one.late for one in exchanges], 99)
    return REQUESTS / (sent[-1] - sent[0]), np.median(in_flight), late


def main():
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    server = multiprocessing.Process(target=serve, args=[listener], daemon=True)
    server.start()
    launches = [one_launch(listener.getsockname()[1]) for _ in range(5)]
    server.kill()
    rows = [
        (f"{rate:.0f}", f"{streams:.0f}", f"{late:.1f}", "met" if late < 5 else "missed")
        for rate, streams, late in launches
    ]
    headers = ("Arrivals a second", "Open streams", "99% sent within, ms", "Target: 5 ms")
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
