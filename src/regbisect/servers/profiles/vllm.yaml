name: vllm
title: vLLM
protocol: openai
store: file
port: 8000
model: Qwen/Qwen3-0.6B
downloads_models: true
startup: 1800  # its first launch downloads the model and compiles kernels
changes:
  - {since: 0.24.0, gguf: false}  # GGUF moved to a plug-in, which its images leave out
binary: vllm
start: ["{binary}", serve, "{model}", --served-model-name, regbisect, --host, "{host}", --port, "{port}"]
ready: /health
env:
  VLLM_NO_USAGE_STATS: "1"
  DO_NOT_TRACK: "1"
  HF_HUB_DISABLE_TELEMETRY: "1"
  HF_HOME: "{downloads}"
pass_env: [VLLM_*, NCCL_*, PYTORCH_*, TORCH_*]
options:
  num_ctx: --max-model-len
  num_batch: --max-num-batched-tokens
  tools: --enable-auto-tool-choice --tool-call-parser hermes  # the default model's format
same_as:
  num_ctx: [--max-model-len, --max_model_len]
settings: [
  --max-model-len, --max-num-seqs, --max-num-batched-tokens, --gpu-memory-utilization, --dtype,
  --kv-cache-dtype, --block-size, -tp, --tensor-parallel-size, --enforce-eager, --async-scheduling,
  --no-async-scheduling, --enable-prefix-caching, --no-enable-prefix-caching, --attention-backend,
  --enable-chunked-prefill, --no-enable-chunked-prefill, VLLM_ATTENTION_BACKEND, VLLM_USE_V1,
]
detect:
  pyproject.toml: 'name = "vllm"'
build_env: [VLLM_USE_PRECOMPILED, VLLM_PRECOMPILED_, VLLM_TARGET_DEVICE, TORCH_CUDA_ARCH_LIST]
pypi:
  package: vllm
  gpu: nvidia
  commits: https://wheels.vllm.ai/{commit}
conda: vllm
image:
  name: vllm/vllm-openai
  names: {amd: vllm/vllm-openai-rocm, intel: vllm/vllm-openai-xpu, cpu: vllm/vllm-openai-cpu}
  tags: {default: "v{version}"}
facts:
  engine:
    pattern: 'Initializing an? (V\d) LLM engine'
  backend:
    pattern: 'device_config=(\w+)'
  context size:
    pattern: 'max_seq_len=(\d+)'
    pin: the request option num_ctx
    set: --max-model-len {}
  attention:
    pattern: 'Using (?:AttentionBackendEnum\.)?(\w+) attention backend|Using (Flash ?Attention|FlashInfer|XFormers|Triton|Torch SDPA) backend'
    pin: "`--server-args '--attention-backend NAME'`, or in older releases `--env VLLM_ATTENTION_BACKEND=NAME`"
    set: --attention-backend {}
