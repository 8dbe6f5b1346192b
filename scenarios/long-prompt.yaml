# yaml-language-server: $schema=schema.json
description: Documents of 200 and 800 words, never from the prompt cache
metrics: [first_gpu_activity, ttft]
max_tokens: 8
steps:
  - name: 200 words
    generate: {words: 200, then: Summarise this.}
    repeat: 2
    prompt_cache: defeat
  - name: 800 words
    generate: {words: 800, then: Summarise this.}
    prompt_cache: defeat
