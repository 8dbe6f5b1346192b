files: [Cargo.toml]
rank: 3
tools: [cargo]
steps:
  - [cargo, build, --release, --target-dir, target]
