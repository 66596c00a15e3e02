"""Greedy forward selection of features."""
