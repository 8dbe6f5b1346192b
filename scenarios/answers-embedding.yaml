# yaml-language-server: $schema=schema.json
description: Varied texts whose embeddings are compared, and not timed
metrics: [answers]
steps:
  - {name: word, embed: Lighthouse}
  - {name: sentence, embed: "The ferry leaves at nine, unless the fog comes back."}
  - {name: code, embed: "def reverse(text):\n    return ' '.join(text.split()[::-1])"}
  - {name: French, embed: "Pourquoi les feuilles tombent-elles en automne ?"}
  - {name: Russian, embed: "Расскажи, как испечь хлеб."}
  - {name: Chinese, embed: "请介绍一下茶的历史。"}
  - {name: emoji, embed: "Rain on the way to work 🌧️ 🚲 ☕"}
  - {name: long input, embed: {words: 12, lines: 10}}
  - {name: batch, embed: [A short text., {words: 30}, "Another, of 3 parts: one; two!"]}
