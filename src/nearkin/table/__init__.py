"""Column kinds and scales: from any table to a matrix."""
