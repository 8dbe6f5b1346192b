# yaml-language-server: $schema=schema.json
description: An embedding and a chat in turn, on two models (Ollama only)
metrics: [latency, ttft]
steps:
  - {name: first embedding, embed: {words: 12}, model: synthetic-embedding}
  - {name: first chat, chat: {words: 12}}
  - {name: second embedding, embed: {words: 12}, model: synthetic-embedding}
  - {name: second chat, chat: {words: 12}}
  - {name: third embedding, embed: {words: 12}, model: synthetic-embedding}
  - {name: third chat, chat: {words: 12}}
