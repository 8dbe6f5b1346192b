"""Models that are pulled from a registry on loopback, or that come in several files."""

import json
from pathlib import Path

import pytest
from gguf import GGUFReader

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import fetch, gguf_header
from regbisect.artifacts.models.library import LIBRARIES, export_synthetic
from regbisect.domain.events import Progress
from regbisect.errors import RegbisectError
from regbisect.servers import profile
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


def test_a_split_model_brings_all_its_shards():
    library = LIBRARIES["file"](profile.load("llama.cpp"), Cache(), Progress())
    first, second = (Path(f"mine-0000{number}-of-00002.gguf").absolute() for number in (1, 2))
    first.write_bytes(b"GGUF")
    with pytest.raises(RegbisectError, match="00002-of-00002"):
        library.obtain(str(first), None)
    second.write_bytes(b"GGUF")
    model = library.obtain(str(first), None)
    assert model.files == {model.weights: first, "model-00002-of-00002.gguf": second}
    assert model.weights == "model-00001-of-00002.gguf"


def test_the_settings_of_a_gguf_file_are_read_without_its_weights():
    export_synthetic("synthetic", Path("store"))
    file = Path("store/model.gguf")
    Path("settings.gguf").write_bytes(gguf_header.settings_of(file))
    whole, settings = GGUFReader(file), GGUFReader("settings.gguf")
    assert whole.fields.keys() == settings.fields.keys() and not settings.tensors
    template = "tokenizer.chat_template"
    assert whole.fields[template].contents() == settings.fields[template].contents()

    Path("cut.gguf").write_bytes(file.read_bytes()[:5000])
    with pytest.raises(RegbisectError, match="damaged or cut short"):
        gguf_header.settings_of(Path("cut.gguf"))
