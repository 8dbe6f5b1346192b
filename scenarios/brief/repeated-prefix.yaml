# yaml-language-server: $schema=../schema.json
description: Short questions after one system prompt of 200 words, which the prompt cache should keep
metrics: [first_gpu_activity, ttft]
max_tokens: 4
steps:
  - {name: first question, system: &prefix {words: 200, seed: 1}, chat: What is this about?, warmup: 1}
  - {name: second question, system: *prefix, chat: Which seasons does it name?}
