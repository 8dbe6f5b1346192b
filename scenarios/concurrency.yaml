# yaml-language-server: $schema=schema.json
description: Twelve chats, four at a time
metrics: [throughput, ttft]
steps:
  - name: four at once
    chat: {words: 20, then: Go on.}
    repeat: 12
    concurrency: 4
    prompt_cache: defeat
