# yaml-language-server: $schema=schema.json
description: One conversation that grows to 21 messages, as a chat app sends it
steps:
  - {name: 7 messages, chat: {messages: 7, lines: 4, words: 6, seed: 1}}
  - {name: 13 messages, chat: {messages: 13, lines: 4, words: 6, seed: 1}}
  - {name: 21 messages, chat: {messages: 21, lines: 4, words: 6, seed: 1}}
