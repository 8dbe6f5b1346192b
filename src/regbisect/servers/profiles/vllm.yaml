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
help: [--help=all, --help]  # From 0.11 the plain flag lists only groups of options.
not_surveyed:
  embeddings: vLLM serves no embeddings from a chat model
  cold-load: vLLM answers only once it has loaded its model
  long-decode: &slow each kind costs many minutes of vLLM's start-ups; `--scenario` names one
  repeated-prefix: *slow
  tools: *slow
cuda_12:
  since: 0.20.0
  tag: "v{version}-cu129"
  index: https://wheels.vllm.ai/{version}/cu129
  torch: cu129
  commits: https://wheels.vllm.ai/{commit}/cu129
env:
  VLLM_HOST_IP: 127.0.0.1  # Otherwise it looks for a public address, and may listen on it.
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
holds_a_model: 'vllm serve|-m vllm\.entrypoints\.'
takes_gpu: 0.9
running:
  command: 'vllm serve|vllm\.entrypoints\.openai\.api_server'
  about: /version
  key: [--api-key, VLLM_API_KEY]
  left_out: [
    --served-model-name, --served_model_name, --uds, --root-path, --ssl-certfile, --ssl-keyfile,
    --download-dir, --otlp-traces-endpoint, --kv-transfer-config, --kv-events-config,
  ]
  counters:
    "vllm:num_requests_waiting": waiting
    "vllm:num_preemptions_total": preempted
    "vllm:request_success_total": requests
    "vllm:spec_decode_num_accepted_tokens_total": accepted
    "vllm:spec_decode_num_draft_tokens_total": drafted
logs_version: 'Initializing an? (?:V\d )?LLM engine \(v([\w.+]+)\)'
logs_like: '(?:INFO|WARNING) \d\d-\d\d [\d:]+ \[?[\w/.]{1,80}\.py:\d+\]'
log_facts:
  model:
    pattern: &model "with config: model='(?P<model>[^'\\n]{1,500})'"
log_events:
  load: [*model]
  loaded: ['Application startup complete', 'Avg prompt throughput']
  request: ['"POST /v1/']
  waiting: [', (?:Waiting|Pending): (?P<waiting>\d+) reqs.{0,200}? KV cache usage: (?P<cache>\d+)']
  preempted: ['total_num_cumulative_preemption=(?P<total>\d+)', ', Preemptions: (?P<more>\d+)']
  draft: ['Accepted: (?P<accepted>\d+) tokens, Drafted: (?P<drafted>\d+) tokens']
log_lacks:
  - what: preemption
    why: some releases count it only in `/metrics`, which `regbisect diagnose --live` reads
    unless: Initializing an LLM engine
remedies:
  cache_lost: --enable-prefix-caching
  preemption: &memory --gpu-memory-utilization 0.95
  full_cache: *memory
torch_profiler:
  - flags:  # from 0.13
      - --profiler-config
      - '{"profiler": "torch", "torch_profiler_dir": "{traces}", "torch_profiler_with_stack": false}'
  - env: {VLLM_TORCH_PROFILER_DIR: "{traces}", VLLM_TORCH_PROFILER_WITH_STACK: "0"}
benchmark:
  tool: vllm bench serve
  rows:
    throughput: Output token throughput (tok/s)
    goodput: Request goodput (req/s)
    ttft: TTFT (ms)
    ttft_p99: P99 TTFT (ms)
    tpot: TPOT (ms)
    itl: ITL (ms)
    itl_p99: P99 ITL (ms)
    latency: E2EL (ms)
  figures: The figures are our client's geometric means.
detect:
  pyproject.toml: 'name = "vllm"'
build_env: [VLLM_USE_PRECOMPILED, VLLM_PRECOMPILED_, VLLM_TARGET_DEVICE, TORCH_CUDA_ARCH_LIST]
repo: vllm-project/vllm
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
  quantisation:
    pattern: 'with config: .{0,2000}? dtype=torch\.(\w+)'
  context size:
    pattern: 'max_seq_len=(\d+)'
    set: --max-model-len {}
  attention:
    pattern: 'Using (?:AttentionBackendEnum\.)?(\w+) attention backend|Using (Flash ?Attention|FlashInfer|XFormers|Triton|Torch SDPA) backend'
    set: --attention-backend {}
