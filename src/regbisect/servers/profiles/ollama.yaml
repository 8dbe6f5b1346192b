name: ollama
title: Ollama
protocol: ollama
store: ollama
binary: ollama
start: ["{binary}", serve]
ready: /api/version
crashed: 'msg="llama runner terminated" error="exit status 2"'  # 0.11 then never ends the load
env:
  OLLAMA_HOST: "{host}:{port}"
  OLLAMA_MODELS: "{models}"
  OLLAMA_NOPRUNE: "1"
  OLLAMA_NO_CLOUD: "1"
  OLLAMA_KEEP_ALIVE: "-1"
not_caches: [".ollama/*"]
pass_env: [OLLAMA_*, LLAMA_ARG_*]
same_as:
  num_ctx: [OLLAMA_CONTEXT_LENGTH]
harmless: {num_batch: 32}
settings: [
  OLLAMA_CONTEXT_LENGTH, OLLAMA_FLASH_ATTENTION, OLLAMA_KV_CACHE_TYPE, OLLAMA_NUM_PARALLEL,
  OLLAMA_MAX_LOADED_MODELS, OLLAMA_MAX_QUEUE, OLLAMA_GPU_OVERHEAD, OLLAMA_SCHED_SPREAD,
  OLLAMA_NEW_ENGINE, OLLAMA_NEW_ESTIMATES, OLLAMA_MULTIUSER_CACHE, OLLAMA_LLM_LIBRARY,
  OLLAMA_KEEP_ALIVE, OLLAMA_LOAD_TIMEOUT, OLLAMA_DEBUG, OLLAMA_VULKAN, OLLAMA_IGPU_ENABLE,
]
personal: [OLLAMA_NOHISTORY]
holds_a_model: 'ollama(\.exe)? runner|ollama_llama_server'
gpu_limits: [OLLAMA_LLM_LIBRARY, OLLAMA_GPU_OVERHEAD]
running:
  command: ollama (serve|start)
  about: /api/version
  named_by: OLLAMA_HOST
  host: [OLLAMA_HOST]
security_fixes:
  0.17.1: anyone who reaches its port can read its memory (CVE-2026-7482)
logs_version: 'Listening on \S+ \(version (\d[\w.-]*)\)'
logs_like: 'source=\w+\.go:\d+ msg=|\[GIN\] \d{4}/'
log_facts:
  driver:
    pattern: 'msg="inference compute".{0,400} driver=([1-9][\d.]*)'
  GPU:
    pattern: 'msg="inference compute".{0,400} (?:name|description)="([^"\n]{1,100})"'
  model:
    pattern: '(?:--model| -m) .{0,500}?sha256-([\da-f]{12})'
  keep-alive:
    pattern: 'OLLAMA_KEEP_ALIVE:(\d[\w.]{0,40})'
  default context:
    pattern: '(?:OLLAMA_CONTEXT_LENGTH:|default_num_ctx=)([1-9]\d*)'
  batch size:
    pattern: '--batch-size (\d+)|BatchSize:(\d+)| -ub (\d+)'
log_events:
  start: ['msg="server config"']
  gpu_found: ['msg="inference compute".{0,200}? library=(?!cpu)']
  gpu_absent: ['msg="inference compute".{0,200}? library=cpu']
  gpu_failed: ['msg="failure during GPU discovery"']
  gpu_dropped: ['msg="dropping integrated GPU']
  one_slot: ['does not currently support parallel requests']
  load: ['msg="starting (?:runner|llama.server)" cmd=.{0,600}? --model .{0,500}?sha256-(?P<model>[\da-f]{12})']
  layers: ['offloaded (?P<on_gpu>\d+)/(?P<layers>\d+) layers to GPU']
  asked_layers: ['msg="loading model" "model layers"=\d+ requested=(?P<on_gpu>\d+)']
  loaded: [' started in (?P<seconds>\d+\.\d+) seconds"']
  ours: ['/api/version\?regbisect']
  idle: ['msg="timer expired, expiring to unload"']
  request: ['\| 200 \| +(?P<duration>[^ |]{1,20}) \|[^|\n]{1,50}\| +POST +"/(?:api/chat|api/generate|v1/(?!embed))']
  embedding: ['POST +"/(?:api|v1)/embed']
  cache:
    - 'msg="loading cache slot" id=\d+ cache=(?P<cached>\d+) prompt=(?P<tokens>\d+) used=(?P<reused>\d+)(?: remaining=(?P<read>\d+))?'
    - 'prompt eval time = [\d. ]{1,20} ms / +(?P<read>\d+) tokens'  # from 0.30
  context:
    - '--ctx-size (?P<tokens>\d+) .{0,300}?--parallel (?P<slots>\d+)'
    - 'Operation:commit .{0,200}? Parallel:(?P<slots>\d+) .{0,200}?KvSize:(?P<tokens>\d+)'
  truncated: ['msg="truncating input(?: prompt" limit=\d+ prompt=(?P<tokens>\d+))?']
  shift:
    - 'msg="context limit hit - shifting" id=\d+ limit=(?P<context>\d+)'
    - 'slot context shift, n_keep'  # From 0.30, this line and those below are llama.cpp's.
  experts: [' layers \( ?(?P<layers>\d+) overflowing\)']
  shared: ['\| n_past = (?P<tokens>\d+), .{0,100} n_swa = (?P<window>\d+)']
  reread: ['forcing full prompt re-processing']
  draft: ['draft acceptance(?: rate)? = [\d.]+ \( *(?P<accepted>\d+) accepted / *(?P<drafted>\d+) generated']
log_lacks:
  - what: whether your own requests lose the cache or shift the context
    why: Ollama logs that only with `OLLAMA_DEBUG=1`
    unless: 'OLLAMA_DEBUG:(DEBUG|true)|msg="starting llama-server"'
  - what: whether your chats outgrow the context
    why: Ollama cuts them silently. `regbisect record` lets `diagnose` tell
    unless: OLLAMA_DEBUG:(DEBUG|true)
remedies:
  unloads: OLLAMA_KEEP_ALIVE=-1
  integrated: OLLAMA_IGPU_ENABLE=1
  layers_on_cpu: &context OLLAMA_CONTEXT_LENGTH={}
  context_shift: *context
  prompt_truncated: *context
  queueing: OLLAMA_NUM_PARALLEL={}
  one_slot: ""
  asked_layers: ""
  requested_context: num_ctx={}
installs:
  mac-app:
    where: 'Ollama\.app/'
    logs: ["~/.ollama/logs/server*.log"]
    release: [&script "curl -fsSL https://ollama.com/install.sh | OLLAMA_VERSION={version} sh"]
    set: ["launchctl setenv {name} {value}"]
    unset: ["launchctl unsetenv {name}"]
    restart: ["pkill -x Ollama; sleep 3; open -a Ollama"]  # The app refuses AppleScript's `quit`.
    updates: &updates >-
      The app updates itself. Turn off "Auto-download updates" in its settings if it has that, and
      do not click "Restart to update".
  windows-app:
    where: '(?i)/Programs/Ollama/'
    logs: ["$LOCALAPPDATA/Ollama/server*.log"]
    before: quit Ollama in the task bar, run this in PowerShell, and start Ollama again
    release: ['$env:OLLAMA_VERSION="{version}"; irm https://ollama.com/install.ps1 | iex']
    set: ["[Environment]::SetEnvironmentVariable('{name}', '{value}', 'User')"]
    unset: ["[Environment]::SetEnvironmentVariable('{name}', $null, 'User')"]
    updates: *updates
  script:
    where: '^/usr/local/bin/ollama$'
    journal: ollama
    release:  # The script writes the unit anew, which would lose the user's own lines.
      - sudo cp /etc/systemd/system/ollama.service /etc/systemd/system/ollama.service.kept
      - *script
      - sudo mv /etc/systemd/system/ollama.service.kept /etc/systemd/system/ollama.service
      - sudo systemctl daemon-reload && sudo systemctl restart ollama
detect:
  go.mod: 'module github\.com/\w+/ollama'
pin: {server: llama.cpp, file: LLAMA_CPP_VERSION, since: 0.30.0}
conda: ollama
image:
  name: ollama/ollama
  tags: {default: "{version}", amd: "{version}-rocm"}
  binary: /bin/ollama
release:
  repo: ollama/ollama
  assets:
    linux-x64: [&linux 'ollama-linux-amd64(\.tgz|\.tar\.zst)?']  # a bare binary up to 0.3.6
    linux-x64-amd: [*linux, 'ollama-linux-amd64-rocm\.(tgz|tar\.zst)']
    linux-x64-mlx: ['ollama-linux-amd64-mlx\.tar\.zst']
    linux-arm64: ['ollama-linux-arm64(\.tgz|\.tar\.zst)?']
    linux-arm64-jetpack5: ['ollama-linux-arm64-jetpack5\.(tgz|tar\.zst)']
    linux-arm64-jetpack6: ['ollama-linux-arm64-jetpack6\.(tgz|tar\.zst)']
    darwin-x64: &darwin ['ollama-darwin(\.tgz)?']
    darwin-arm64: *darwin
    windows-x64: [&windows 'ollama-windows-amd64\.zip']
    windows-x64-amd: [*windows, 'ollama-windows-amd64-rocm\.zip']
    windows-x64-mlx: ['ollama-windows-amd64-mlx\.zip']
    windows-arm64: ['ollama-windows-arm64\.zip']
facts:
  engine:
    pattern: 'starting (ollama engine|go runner|llama-server)"(?![\s\S]{0,900}?msg="discover)|(MLX) engine initialized'
    set: OLLAMA_NEW_ENGINE={}
    spelt: {ollama engine: "1", go runner: "0"}
  backend:
    pattern: 'loaded (\w+) backend from|(Metal)\.0\.|(Metal)_Mapped|ggml_(metal)_init|\b(CPU|CUDA|ROCm|Vulkan|MTL)\w* +(?:model|compute) buffer size|(MLX) engine initialized.{0,200}device=gpu'
    names: {MTL: Metal, metal: Metal}
    unless_alone: CPU
    take: all
    pin: --env OLLAMA_LLM_LIBRARY=NAME
  Vulkan device:
    pattern: 'library=Vulkan .{0,200}description="([^("]*[^("\s])|ggml_vulkan: 0 = ([^|(\n]*[^|(\s])|using device Vulkan0 \(([^(\n]*[^(\s)])'
  quantisation:
    pattern: 'file type += (?:all )?(\w+)|\bfile_type=(?!unknown)(\w+)'
  CPU library:
    pattern: 'loaded CPU backend from \S{0,500}?ggml-(cpu[\w-]*)'
  layers on the GPU:
    pattern: 'offloaded ([1-9]\d*/\d+) layers to GPU'
    set: num_gpu={}
  layers with experts on the CPU:
    pattern: ' layers \( ?([1-9]\d*) overflowing\)'
  context size:
    pattern: '--ctx-size (\d+)|KvSize:(\d+)|llama-server.{0,1000} -c (\d+)'
    set: num_ctx={}
    per: parallel slots
  parallel slots:
    pattern: '--parallel (\d+)|Parallel:(\d+)| -np (\d+)'
    set: OLLAMA_NUM_PARALLEL={}
  threads:
    pattern: '--threads (\d+)|NumThreads:(\d+)|n_threads = (\d+)'
    set: num_thread={}
  flash attention:
    pattern: 'FlashAttention:(true|Enabled|Auto)|--flash-attn (on|off|auto)\b|--(flash-attn)\b'
    names: {"true": "on", Enabled: "on", flash-attn: "on", Auto: auto}
    otherwise: "off"
    set: OLLAMA_FLASH_ATTENTION={}
    spelt: {"on": "1", "off": "0"}
  integrated GPU:
    pattern: 'msg="(dropping) integrated GPU'
    names: {dropping: unused}
    set: OLLAMA_IGPU_ENABLE={}
  slot limit:
    pattern: 'does not currently support (parallel) requests'
    names: {parallel: "1"}
  model loads:
    pattern: 'msg="starting (?:runner|llama.server)" cmd=.{0,600} (?:--model|-m) '
    take: count
    pin: the same num_ctx in every request
