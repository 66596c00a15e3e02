"""Errors, limits, threads and other plumbing that every layer uses."""
