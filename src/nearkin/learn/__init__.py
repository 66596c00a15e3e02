"""Builds a model from training rows."""
