files: [go.mod]
rank: 4
tools: [go]
steps:
  - [go, build, -buildvcs=false, "{go_main}"]
