# yaml-language-server: $schema=../schema.json
description: Four chats at once
metrics: [throughput, ttft]
max_tokens: 16
steps:
  - name: four at once
    chat: {words: 20, then: Go on.}
    repeat: 4
    concurrency: 4
    prompt_cache: defeat
