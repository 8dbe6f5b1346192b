"""Checks the GPU probes on real hardware, without a network."""
