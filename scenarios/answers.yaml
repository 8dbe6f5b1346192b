# yaml-language-server: $schema=schema.json
description: Varied requests whose answers are compared, and not timed
metrics: [answers]
max_tokens: 24
steps:
  - {name: fact, think: false, chat: "Why is the sky blue?"}
  - {name: story, think: false, chat: Begin a story about a lighthouse keeper.}
  - {name: sum, think: false, chat: "A baker has 17 trays of 6 rolls. How many rolls is that?"}
  - {name: code, think: false, chat: Write a Python function that reverses the words of a string.}
  - name: repair
    think: false
    chat: "What is wrong here?\n\nfor (int i = 0; i <= n; i++) {\n\ttotal += values[i];\n}"
  - {name: French, think: false, chat: "Pourquoi les feuilles tombent-elles en automne ?"}
  - {name: Russian, think: false, chat: "Расскажи, как испечь хлеб."}
  - {name: Chinese, think: false, chat: "请介绍一下茶的历史。"}
  - {name: Arabic, think: false, chat: "ما هو أطول نهر في العالم؟"}
  - {name: emoji, think: false, chat: "What do these mean: 🌧️ 🚲 ☕?"}
  - name: turns
    think: false
    system: You are a travel guide, and answer in one sentence.
    chat:
      - {role: user, content: "My name is Ines, and I am going to Norway in March."}
      - {role: assistant, content: "March is a good month for snow and northern lights."}
      - {role: user, content: "I do not like the cold."}
      - {role: assistant, content: "Then keep to the coast, where it is milder."}
      - {role: user, content: "Remind me: what is my name, and where am I going?"}
  - name: long input
    think: false
    system: The key to the cellar lies under the purple teapot. Many unrelated words follow.
    chat:
      - {role: user, content: {words: 12, lines: 50, then: "Where does the key to the cellar lie?"}}
  - name: tool
    think: false
    chat: Will it rain in Lisbon tomorrow? Use the forecast.
    max_tokens: 48
    tools:
      - type: function
        function:
          name: forecast
          description: The weather in a city tomorrow
          parameters: {type: object, properties: {city: {type: string}}, required: [city]}
  - name: schema
    think: false
    chat: Give the capital of Japan as JSON, and say whether it lies by the sea.
    max_tokens: 48
    schema:
      type: object
      properties: {capital: {type: string, maxLength: 20}, by_the_sea: {type: boolean}}
      required: [capital, by_the_sea]
