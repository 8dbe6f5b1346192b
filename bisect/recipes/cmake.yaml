files: [CMakeLists.txt]
rank: 2
tools: [cmake, cc|gcc|clang|cl]
commands:
  - [cmake, -B, build, -DCMAKE_BUILD_TYPE=Release, -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON, "{options}"]
  - [cmake, --build, build, --config, Release, --parallel, "{jobs}", "{cmake_target}"]
