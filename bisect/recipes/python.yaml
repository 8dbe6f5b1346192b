# Ranks below CMake, since C++ projects often keep a pyproject.toml for their scripts.
files: [pyproject.toml|setup.py]
rank: 1
commands:
  - ["{python}", -m, venv, .venv]
  - ["{venv_python}", -m, pip, install, --quiet, "{options}", .]
path: [.venv/bin, .venv/Scripts]
