"""k-nearest-neighbours for tables."""
