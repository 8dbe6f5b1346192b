# yaml-language-server: $schema=../schema.json
description: A short chat and a longer one, then a generation
max_tokens: 16
steps:
  - {name: chat of 3 messages, chat: {messages: 3, lines: 2, words: 6}}
  - {name: chat of 7 messages, chat: {messages: 7, lines: 2, words: 6}}
  - {name: short generation, generate: {words: 6}}
