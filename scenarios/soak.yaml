# yaml-language-server: $schema=schema.json
description: A few hundred small requests, to show leaks and creeping latency
metrics: [rss_growth, vram_growth, latency_drift]
max_tokens: 4
steps:
  - {name: chats, chat: {words: 12}, warmup: 20, repeat: 300, prompt_cache: defeat}
