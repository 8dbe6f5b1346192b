"""The jobs: ask the statistics what to measure next, and get it measured."""
