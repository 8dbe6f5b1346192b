files: [Cargo.toml]
rank: 3
tools: [cargo]
commands:
  - [cargo, build, --release, --target-dir, target, "{options}"]
