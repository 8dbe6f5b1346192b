# yaml-language-server: $schema=schema.json
description: Generation speed after 50, 500 and 2,000 words of context
metrics: [decode_tps]
max_tokens: 64
options: {num_ctx: 16384}
steps:
  - {name: after 50 words, generate: {lines: 5, words: 10, then: Go on at length.}}
  - {name: after 500 words, generate: {lines: 50, words: 10, then: Go on at length.}}
  - {name: after 2000 words, generate: {lines: 200, words: 10, then: Go on at length.}}
