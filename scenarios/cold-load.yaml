# yaml-language-server: $schema=schema.json
description: Loading the model from disk, with its files evicted from the page cache
metrics: [load]
cold_start: true
steps:
  - {name: first request, generate: Hello, max_tokens: 4}
