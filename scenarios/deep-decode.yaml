# yaml-language-server: $schema=schema.json
description: Generation after the agent's system prompt of 8,000 words
metrics: [decode_tps]
max_tokens: 32
options: {num_ctx: 32768}
steps:
  - name: 32 tokens
    system: {lines: 400, words: 20, seed: 2}
    chat: Write a long story, in many chapters, about a lighthouse keeper.
