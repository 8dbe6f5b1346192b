"""Real models as GGUF files, which Ollama converts from their makers' weights."""

import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

import httpx
from huggingface_hub import hf_hub_download

from tests.support import conda

CHAT, EMBEDDING = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
OLLAMA, LLAMA_CPP = "0.9.0", "9222"
# They are named, since a mirror may serve a repository's files without listing them.
COMMON = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
FILES = {CHAT: COMMON, EMBEDDING: (*COMMON, "modules.json", "1_Pooling/config.json")}


def convert(repository, file):
    """The model stays unquantised, since Ollama 0.9.0's q8_0 import gives only empty replies."""
    with conda.ollama(OLLAMA) as url, httpx.Client(base_url=url, timeout=300) as client:
        digests = {}
        for name in FILES[repository]:
            part = Path(hf_hub_download(repository, name))
            digest = f"sha256:{sha256(part.read_bytes()).hexdigest()}"
            client.post(f"/api/blobs/{digest}", content=part.read_bytes()).raise_for_status()
            digests[name] = digest
        request = {"model": "converted", "files": digests, "stream": False}
        client.post("/api/create", json=request).raise_for_status()
    store = Path(f"store-{OLLAMA}")
    ggufs = [blob for blob in store.glob("blobs/*") if blob.read_bytes()[:4] == b"GGUF"]
    max(ggufs, key=lambda blob: blob.stat().st_size).rename(file)
    shutil.rmtree(store)


def quantise(original, kind):
    program = conda.program("llama.cpp", LLAMA_CPP, "llama-quantize")
    subprocess.run([program, original, f"{kind}.gguf", kind], check=True, capture_output=True)
