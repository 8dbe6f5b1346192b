# yaml-language-server: $schema=schema.json
description: Chats that offer tools to the model
metrics: [first_gpu_activity, ttft, latency]
steps:
  - name: one tool
    chat: Will it rain in Lisbon tomorrow?
    think: false
    tools:
      - &forecast
        type: function
        function:
          name: forecast
          description: The weather in a city on a day
          parameters:
            type: object
            properties:
              city: {type: string, description: The name of the city}
              day: {type: string, description: Which day, enum: [today, tomorrow]}
            required: [city]
  - name: two tools
    chat: When does the next train leave Porto?
    think: false
    tools:
      - *forecast
      - type: function
        function:
          name: departures
          description: The next trains from a station
          parameters:
            type: object
            properties:
              station: {type: string, description: The name of the station}
            required: [station]
