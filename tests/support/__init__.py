"""Servers, repositories and a command line for the tests and the benchmarks."""
