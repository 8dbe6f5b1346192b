# yaml-language-server: $schema=../schema.json
description: A short prompt and 128 tokens out
metrics: [decode_tps]
steps:
  - name: 128 tokens
    generate: Write a long story, in many chapters, about a lighthouse keeper.
    max_tokens: 128
