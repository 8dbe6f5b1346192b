"""Real models as GGUF files, which Ollama converts from their makers' weights."""

import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from tests.support import conda

CHAT, EMBEDDING = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
OLLAMA, LLAMA_CPP = "0.9.0", "9222"


def convert(repository, file):
    wanted = ["*.json", "model.safetensors", "*.txt"]
    folder = Path(snapshot_download(repository, allow_patterns=wanted))
    with conda.ollama(OLLAMA) as url, httpx.Client(base_url=url, timeout=300) as client:
        digests = {}
        for part in filter(Path.is_file, folder.rglob("*")):
            digest = f"sha256:{sha256(part.read_bytes()).hexdigest()}"
            client.post(f"/api/blobs/{digest}", content=part.read_bytes()).raise_for_status()
            digests[part.relative_to(folder).as_posix()] = digest
        request = {"model": "converted", "files": digests, "stream": False}
        client.post("/api/create", json=request).raise_for_status()
    store = Path(f"store-{OLLAMA}")
    ggufs = [blob for blob in store.glob("blobs/*") if blob.read_bytes()[:4] == b"GGUF"]
    max(ggufs, key=lambda blob: blob.stat().st_size).rename(file)
    shutil.rmtree(store)


def quantise(original, kind):
    program = conda.program("llama.cpp", LLAMA_CPP, "llama-quantize")
    subprocess.run([program, original, f"{kind}.gguf", kind], check=True, capture_output=True)
