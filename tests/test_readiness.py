"""Waiting for a server, and telling it from another program on its port."""

import socket
import time
from types import SimpleNamespace

import httpx
import psutil
import pytest

from regbisect.execute.runtimes import process
from regbisect.execute.serving import PortTaken, Server
from regbisect.servers import profile


def wait(statuses, listens):
    replies = iter(statuses)
    transport = httpx.MockTransport(lambda request: httpx.Response(next(replies)))
    running = SimpleNamespace(started=time.perf_counter(), listens=listens, ending=lambda: None)
    with httpx.Client(base_url="http://127.0.0.1:1", transport=transport) as client:
        server = Server(profile.load("llama.cpp"), runtime=None, timeout=30)
        return server.wait_until_ready(running, client)


@pytest.mark.parametrize(
    ("statuses", "ours"), [([200], [False]), ([404], [False]), ([503, 503, 200], [True, False])]
)
def test_an_answer_from_another_program_is_not_taken_for_the_servers(statuses, ours):
    with pytest.raises(PortTaken):
        wait(statuses, listens=iter(ours).__next__)


def test_the_port_is_not_looked_up_while_a_model_loads():
    looks = []
    answered, ready = wait([503] * 9 + [200], listens=lambda: looks.append(1) or True)
    assert len(looks) == 2 and answered < ready


@pytest.mark.parametrize(
    ("host", "how"),
    [("127.0.0.1", {}), ("::ffff:127.0.0.1", {"family": socket.AF_INET6, "dualstack_ipv6": True})],
)
def test_a_port_is_the_servers_only_if_one_of_its_processes_holds_it(host, how):
    def listens(*processes):
        tree = SimpleNamespace(started=0, processes=lambda: processes)
        return process.Server(tree, listener.getsockname()[1]).listens()

    with socket.create_server((host, 0), **how) as listener:
        parent, holder = psutil.Process().parent(), psutil.Process()
        assert listens(parent, holder) and not listens(parent)
