# A Python package whose setup.py drives CMake itself.
files: [setup.py, CMakeLists.txt]
rank: 3
tools: [c++|g++|clang++|cl]
commands:
  - ["{python}", -m, venv, .venv]
  - ["{venv_python}", -m, pip, install, --quiet, "{options}", .]
path: [.venv/bin, .venv/Scripts]
