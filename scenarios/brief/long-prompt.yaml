# yaml-language-server: $schema=../schema.json
description: A document of 400 words, never from the prompt cache
metrics: [first_gpu_activity, ttft]
max_tokens: 4
steps:
  - name: 400 words
    generate: {words: 400, then: Summarise this.}
    prompt_cache: defeat
