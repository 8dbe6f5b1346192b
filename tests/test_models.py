"""Pulling a model that the user lacks, from a registry on loopback."""

import json

import pytest

from regbisect.artifacts.models import fetch
from regbisect.domain.events import Progress
from regbisect.errors import RegbisectError
from regbisect.servers.client import connect
from tests.support.web import serving


def pull(*events):
    body = "".join(json.dumps(each) + "\n" for each in events).encode()
    with (
        serving(lambda request: (200, {}, body)) as url,
        connect(int(url.rpartition(":")[2]), 5) as client,
    ):
        fetch.pull(client, "gemma3:1b", Progress())


def test_a_pull_counts_only_with_its_closing_message():
    downloading = {"status": "pulling", "digest": "sha256:1", "total": 9, "completed": 4}
    pull(downloading, {"status": "success"})
    with pytest.raises(RegbisectError):
        pull(downloading)
    with pytest.raises(RegbisectError, match="does not exist"):
        pull({"error": "pull model manifest: file does not exist"})
