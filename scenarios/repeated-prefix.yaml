# yaml-language-server: $schema=schema.json
description: Short questions after one long system prompt, which the prompt cache should keep
metrics: [first_gpu_activity, ttft]
max_tokens: 8
steps:
  - {name: first question, system: &prefix {words: 500, seed: 1}, chat: What is this about?, warmup: 1}
  - {name: second question, system: *prefix, chat: Which seasons does it name?}
  - {name: third question, system: *prefix, chat: How does it end?}
