"""Compile options, the cache, and the vector operations that kernels are written in."""
