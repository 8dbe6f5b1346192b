# yaml-language-server: $schema=schema.json
description: Replies held to a JSON schema, on a full-size vocabulary
synthetic: synthetic-large
max_tokens: 12
steps:
  - name: a record
    chat: Describe a village as JSON.
    think: false  # A schema applies only once the thinking has ended.
    schema:
      type: object
      properties:
        name: {type: string}
        people: {type: integer}
        sights: {type: array, items: {type: string}}
      required: [name, people, sights]
    repeat: 2
