# A Go program that loads native libraries. Without them it would run, silently, on a slow path.
files: [go.mod, CMakeLists.txt]
rank: 5
tools: [go, cmake, c++|g++|clang++|cl]
commands:
  - [cmake, -B, build, -DCMAKE_BUILD_TYPE=Release, -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON, "{options}"]
  - [cmake, --build, build, --config, Release, --parallel, "{jobs}"]
  - [go, build, -buildvcs=false, "{go_main}"]
