name: llama.cpp
title: llama.cpp
protocol: openai
store: file
binary: llama-server
start: ["{binary}", -m, "{model}", --host, "{host}", --port, "{port}"]
ready: /health
# From 9151 the default log no longer says where the model went. Before, level 4 logged every token.
changes:
  - {since: 9151, flags: [--log-verbosity, "4"]}
env:
  LLAMA_ARG_LOG_VERBOSITY: "4"  # for commits and local builds; only recent ones read it
pass_env: [LLAMA_ARG_*]
options:
  num_ctx: --ctx-size
  num_batch: --ubatch-size
  num_gpu: --n-gpu-layers
  num_thread: --threads
  embeddings: --embeddings
  reranking: --reranking
same_as:
  num_ctx: [LLAMA_ARG_CTX_SIZE, -c, --ctx-size]
  temperature: [--temp]
  seed: [-s, --seed]
harmless: {num_batch: 32}
settings: [
  -c, --ctx-size, -b, --batch-size, -ub, --ubatch-size, -t, --threads, -tb, --threads-batch,
  -ngl, --gpu-layers, --n-gpu-layers, -np, --parallel, -fa, --flash-attn, -ctk, --cache-type-k,
  -ctv, --cache-type-v, -sm, --split-mode, -ts, --tensor-split, -mg, --main-gpu, -ncmoe,
  --n-cpu-moe, -cmoe, --cpu-moe, -kvu, --kv-unified, -nkvo, --no-kv-offload, -cram, --cache-ram,
  --cache-reuse, --no-mmap, --mlock, --swa-full, --jinja, --no-jinja, --no-warmup, --fit, --temp,
  -cb, --cont-batching, -nocb, --no-cont-batching, LLAMA_ARG_CTX_SIZE, LLAMA_ARG_N_PARALLEL,
  LLAMA_ARG_FLASH_ATTN, LLAMA_ARG_THREADS, LLAMA_ARG_N_GPU_LAYERS, LLAMA_ARG_BATCH, LLAMA_ARG_UBATCH,
]
holds_a_model: llama-server
gpu_limits: [
  -ngl, --gpu-layers, --n-gpu-layers, -ncmoe, --n-cpu-moe, -cmoe, --cpu-moe, -ot, --override-tensor,
  LLAMA_ARG_N_GPU_LAYERS,
]
running:
  command: llama-server
  about: /props
  host: [--host, LLAMA_ARG_HOST]
  port: [--port, LLAMA_ARG_PORT]
  port_in_help: '--port PORT .{0,80}default: (\d+)'
  model: [-m, --model, LLAMA_ARG_MODEL]
  key: [--api-key, LLAMA_API_KEY]
  log: [--log-file, LLAMA_LOG_FILE]
  left_out: [
    -a, --alias, -hf, -hfr, --hf-repo, -hff, --hf-file, -hft, -mu, --model-url, -dr, --docker-repo,
    --api-prefix, --path, --slot-save-path, --ssl-cert-file, --models-dir, --models-preset,
    --models-max, --log-disable, --log-colors, --sleep-idle-seconds, --rpc, LLAMA_ARG_HF_REPO,
    LLAMA_ARG_HF_FILE, LLAMA_ARG_API_PREFIX, LLAMA_ARG_SSL_CERT_FILE, LLAMA_ARG_RPC, --metrics,
    --slots, --no-slots, --no-webui,
  ]
  counters: {"llamacpp:requests_deferred": waiting}
logs_version: 'build(?:_info)?:? +b?(\d{4,})\b'
logs_like: '\bsrv +\w+: |\bllama_model_loader: '
log_facts:
  GPU:
    pattern: 'Device 0: ([^,\n]{1,100}),'
  model:
    pattern: &model "loading model '(?:[^'\\n]{0,500}[/\\\\])?(?P<model>[^'\\n]{1,200})'"
log_events:
  start: ['ggml_cuda_init: f', 'ggml_vulkan: Found', 'system_info: n_threads']
  gpu_found: ['Device 0: ', 'ggml_vulkan: 0 = ', ': using device ']
  gpu_absent: ['ggml_vulkan: Found 0 ', 'no devices with dedicated memory found']
  gpu_failed: ['ggml_cuda_init: failed to initialize']
  load: [*model]
  layers: ['offloaded (?P<on_gpu>\d+)/(?P<layers>\d+) layers to GPU']
  experts: [' layers \( ?(?P<layers>\d+) overflowing\)', 'tensor overrides to CPU']
  loaded: ['loading draft model', 'new slot,? n_ctx', 'server is listening']
  idle: ['server is entering sleeping state']
  request: ['prompt eval time = (?:[\d. ]{1,20} ms / +(?P<read>\d+) tokens)?']
  shared: ['\| n_past = (?P<tokens>\d+), .{0,100} n_swa = (?P<window>\d+)']
  reread: ['forcing full prompt re-processing']
  shift: ['slot context shift, n_keep']
  truncated: ['\| input truncated, n_ctx']
  draft: ['draft acceptance(?: rate)? = [\d.]+ \( *(?P<accepted>\d+) accepted / *(?P<drafted>\d+) generated']
  deferred: ['no slot is available, defer task']
log_lacks:
  - {what: a queue, why: llama.cpp logs one only with `--verbose`, unless: 'assigned to device'}
remedies:
  unloads: without --sleep-idle-seconds
  sliding_window: --swa-full
  context_shift: &context --ctx-size {}
  prompt_truncated: *context
  queueing: --parallel {}
benchmark:
  tool: llama-bench
  rows: {prefill_tps: "pp, t/s", decode_tps: "tg, t/s"}
  figures: The figures come from the server, on the scenario's requests.
  names_builds: true
detect:
  CMakeLists.txt: 'project\("?llama\.cpp'
cmake_target: llama-server
conda: llama.cpp
image:
  name: ghcr.io/ggml-org/llama.cpp
  tags:
    default: "server-b{version}"
    nvidia: "server-cuda-b{version}"
    amd: "server-rocm-b{version}"
    intel: "server-vulkan-b{version}"
  binary: /app/llama-server
release:
  repo: ggml-org/llama.cpp
  tag: "b{version}"
  tags_commits: true
  pointer: nightly-tag.txt
  gpus: [apple]
  assets:
    linux-x64: ['llama-b\d+-bin-ubuntu-x64\.(tar\.gz|zip)']
    linux-x64-nvidia:
      - 'llama-b\d+-bin-ubuntu-cuda-12[\d.]*-x64\.tar\.gz'
      - 'cudart-llama-b\d+-bin-ubuntu-cuda-12[\d.]*-x64\.tar\.gz'
    linux-x64-nvidia-fallback: &linux-vulkan ['llama-b\d+-bin-ubuntu-vulkan-x64\.(tar\.gz|zip)']
    linux-x64-amd: *linux-vulkan
    linux-x64-intel: *linux-vulkan
    linux-arm64: &linux-arm64 ['llama-b\d+-bin-ubuntu-arm64\.(tar\.gz|zip)']
    linux-arm64-nvidia:
      - 'llama-b\d+-bin-ubuntu-cuda-13[\d.]*-arm64\.tar\.gz'
      - 'cudart-llama-b\d+-bin-ubuntu-cuda-13[\d.]*-arm64\.tar\.gz'
    linux-arm64-nvidia-fallback: *linux-arm64
    darwin-x64: ['llama-b\d+-bin-macos-x64\.(tar\.gz|zip)']
    darwin-arm64: ['llama-b\d+-bin-macos-arm64\.(tar\.gz|zip)']
    windows-x64: ['llama-b\d+-bin-win-(cpu|avx2)-x64\.zip']
    windows-x64-nvidia:
      - 'llama-b\d+-bin-win-cuda-(cu)?12[\d.]*-x64\.zip'
      - 'cudart-llama-bin-win-(cuda-|cu)12[\d.]*-x64\.zip'
    windows-x64-amd: &windows-vulkan ['llama-b\d+-bin-win-vulkan-x64\.zip']
    windows-x64-intel: *windows-vulkan
    windows-arm64: ['llama-b\d+-bin-win-cpu-arm64\.zip']
facts:
  backend:
    # The last form is for a log without the buffers, where only the list of devices shows Vulkan.
    pattern: '\b(CPU|CUDA|ROCm|Vulkan|Metal|MTL|SYCL)\w* +(?:model|compute) buffer size|\| (CPU|CUDA|ROCm|Metal) : |verbosity = 3 \((?:.{0,200}\n){1,4}?.{0,40} - (Vulkan|MTL|SYCL)0 +: '
    take: all
    names: {MTL: Metal}
    unless_alone: CPU
  Vulkan device:
    pattern: 'ggml_vulkan: 0 = ([^|(\n]*[^|(\s])|using device Vulkan0 \(([^(\n]*[^(\s)])'
  quantisation:
    pattern: 'file type += (?:all )?(\w+)'
  batch size:
    pattern: '\bn_ubatch += (\d+)'
    set: --ubatch-size {}
  layers on the GPU:
    pattern: 'offloaded ([1-9]\d*/\d+) layers to GPU'
    set: num_gpu={}
  layers with experts on the CPU:
    pattern: ' layers \( ?([1-9]\d*) overflowing\)'
  context size:
    pattern: '(?:context|model): +n_ctx +=\s+(\d+)'
    set: --ctx-size {}
  parallel slots:
    pattern: 'n_slots = (\d+)'
    set: --parallel {}
  threads:
    pattern: 'n_threads = (\d+)'
    set: num_thread={}
  KV cache:
    pattern: 'K \((\w+)\): +[\d.]+ MiB'
    set: --cache-type-k {}
  flash attention:
    pattern: 'flash_attn += (\w+)'
    names: {"0": "off", "1": "on", disabled: "off", enabled: "on"}
    set: --flash-attn {}
