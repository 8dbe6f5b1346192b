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
logs_version: 'Listening on \S+ \(version (\d[\w.-]*)\)'
logs_like: 'source=\w+\.go:\d+ msg=|\[GIN\] \d{4}/'
log_facts:
  driver:
    pattern: 'msg="inference compute".* driver=([1-9][\d.]*)'
  GPU:
    pattern: 'msg="inference compute".* (?:name|description)="([^"]+)"'
  model:
    pattern: '(?:--model| -m) .*?sha256-([\da-f]{12})'
  requests:
    pattern: '\| POST +"/(?:api/(?:chat|generate|embed)|v1/)'
    take: count
  truncated prompts:
    pattern: 'msg="truncating input'
    take: count
installs:
  mac-app:
    where: 'Ollama\.app/'
    logs: ["~/.ollama/logs/server*.log"]
    release: &script ["curl -fsSL https://ollama.com/install.sh | OLLAMA_VERSION={version} sh"]
    set: ["launchctl setenv {name} {value}"]
    unset: ["launchctl unsetenv {name}"]
    restart: ["osascript -e 'quit app \"Ollama\"'; sleep 3; open -a Ollama"]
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
    release: *script
    set:
      - &drop-ins sudo mkdir -p /etc/systemd/system/ollama.service.d
      - printf '[Service]\nEnvironment={name}={value}\n' | sudo tee /etc/systemd/system/ollama.service.d/zz-{name}.conf
    unset:
      - *drop-ins
      - printf '[Service]\nUnsetEnvironment={name}\n' | sudo tee /etc/systemd/system/ollama.service.d/zz-{name}.conf
    reset: ["sudo rm /etc/systemd/system/ollama.service.d/zz-{name}.conf"]
    restart: ["sudo systemctl daemon-reload && sudo systemctl restart ollama"]
  docker:
    before: >-
      run this, if your container is named `ollama`, and add any `-e` options of your own. The new
      container listens on 127.0.0.1 alone, so change `-p` if other machines must reach it
    release:
      - docker stop ollama
      - docker run -d {gpu}--volumes-from ollama -p 127.0.0.1:11434:11434 --name ollama-{version} {image}
    release_back: ["docker rm -f ollama-{version}", "docker start ollama"]
detect:
  go.mod: 'module github\.com/\w+/ollama'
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
    pattern: 'loaded (\w+) backend from|(Metal)\.0\.|(Metal)_Mapped|ggml_(metal)_init|\b(CPU|CUDA|ROCm|Vulkan|MTL)\w* +(?:model|compute) buffer size|(MLX) engine initialized.*device=gpu'
    names: {MTL: Metal, metal: Metal}
    unless_alone: CPU
    take: all
    pin: --env OLLAMA_LLM_LIBRARY=NAME
  Vulkan device:
    pattern: 'library=Vulkan .*description="([^("]*[^("\s])|ggml_vulkan: 0 = ([^|(\n]*[^|(\s])|using device Vulkan0 \(([^(\n]*[^(\s)])'
  quantisation:
    pattern: 'file type += (?:all )?(\w+)|\bfile_type=(?!unknown)(\w+)'
  CPU library:
    pattern: 'loaded CPU backend from \S*?ggml-(cpu[\w-]*)'
  layers on the GPU:
    pattern: 'offloaded ([1-9]\d*/\d+) layers to GPU'
    set: num_gpu={}
  context size:
    pattern: '--ctx-size (\d+)|KvSize:(\d+)|llama-server.* -c (\d+)'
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
  model loads:
    pattern: 'msg="starting (?:runner|llama.server)" cmd=.* (?:--model|-m) '
    take: count
    pin: the same num_ctx in every request
