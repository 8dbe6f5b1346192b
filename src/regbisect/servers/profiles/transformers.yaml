name: transformers
title: Transformers
protocol: openai
store: own
model: HuggingFaceTB/SmolLM2-135M-Instruct
loads_on_request: true
downloads_models: true
port: 8000
binary: transformers
version: [version]
start: ["{binary}", serve, --host, "{host}", --port, "{port}"]
ready: /health
not_surveyed:
  embeddings: this server has no route for them
env:
  HF_HUB_DISABLE_TELEMETRY: "1"
  HF_HOME: "{downloads}"
pass_env: [TRANSFORMERS_*, TOKENIZERS_*, PYTORCH_*, TORCH_*]
settings: [--device, --dtype, --continuous-batching]
running:
  command: transformers serve
detect:
  setup.py: 'name="transformers"'
repo: huggingface/transformers
pypi:
  package: transformers[serving]
  needs: [torch, requests, pillow]
