"""The kernels of exact search."""
