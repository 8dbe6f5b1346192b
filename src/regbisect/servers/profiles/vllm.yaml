name: vllm
title: vLLM
protocol: openai
store: file
port: 8000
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
detect:
  pyproject.toml: 'name = "vllm"'
conda: vllm
image:
  name: vllm/vllm-openai
  tags: {default: "v{version}"}
facts:
  engine:
    pattern: 'Initializing an? (V\d) LLM engine'
  backend:
    pattern: 'device_config=(\w+)'
  context size:
    pattern: 'max_seq_len=(\d+)'
    pin: the request option num_ctx
  attention:
    pattern: 'Using (\w[\w ]*?) (?:attention )?backend'
    pin: --env VLLM_ATTENTION_BACKEND=NAME
