# yaml-language-server: $schema=schema.json
description: Embeddings of single sentences and of a batch of passages
steps:
  - {name: one sentence, embed: {words: 12}, warmup: 1, repeat: 5}
  - name: eight passages
    embed: [&passage {words: 50}, *passage, *passage, *passage, *passage, *passage, *passage, *passage]
    repeat: 2
