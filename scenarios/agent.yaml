# yaml-language-server: $schema=schema.json
description: An agent's session, with tools, a steady system prompt of 8,000 words and growing turns
metrics: [ttft]
max_tokens: 4
options: {num_ctx: 32768}
steps:
  - name: first turn
    system: &opening {lines: 400, words: 20, seed: 2}
    think: false
    tools: &tools
      - type: function
        function:
          name: read_file
          description: The text of a file
          parameters:
            type: object
            properties:
              path: {type: string, description: Where the file lies}
            required: [path]
    chat:
      - &task {content: Tell me in a sentence what these notes are about.}
  - name: second turn
    system: *opening
    think: false
    tools: *tools
    chat:
      - *task
      - &first_reply {role: assistant, content: I will look at the first page.}
      - &first_page {content: {words: 30, seed: 3, then: Tell me what this page adds.}}
  - name: third turn
    system: *opening
    think: false
    tools: *tools
    chat:
      - *task
      - *first_reply
      - *first_page
      - {role: assistant, content: I will look at the second page.}
      - {content: {words: 30, seed: 4, then: Tell me what this page adds.}}
