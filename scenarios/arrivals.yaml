# yaml-language-server: $schema=schema.json
description: A hundred short chats that arrive at random, four a second
metrics: [ttft, ttft_p99, itl_p99]
slo: {ttft: 500ms, itl: 50ms}
steps:
  - name: four a second
    chat: {words: 20, then: Go on.}
    max_tokens: 16
    warmup: 1
    repeat: 100
    rate: 4
    prompt_cache: defeat
