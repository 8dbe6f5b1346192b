# yaml-language-server: $schema=schema.json
description: Five chats of growing length, then two generations
steps:
  - {name: chat of 3 messages, chat: {messages: 3, lines: 2, words: 6}}
  - {name: chat of 5 messages, chat: {messages: 5, lines: 2, words: 6}}
  - {name: chat of 7 messages, chat: {messages: 7, lines: 2, words: 6}}
  - {name: chat of 9 messages, chat: {messages: 9, lines: 2, words: 6}}
  - {name: chat of 11 messages, chat: {messages: 11, lines: 2, words: 6}}
  - {name: short generation, generate: {words: 6}}
  - {name: longer generation, generate: {lines: 4, words: 6}}
