# It stands for a server that only `--url` names. Such a one is examined, and never started.
name: openai
title: server
protocol: openai
start: ["{binary}"]
ready: /v1/models
