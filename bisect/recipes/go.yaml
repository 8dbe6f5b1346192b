files: [go.mod]
rank: 4
tools: [go]
commands:
  - [go, build, -buildvcs=false, "{options}", "{go_main}"]
