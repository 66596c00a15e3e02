"""Column kinds, categories and scales: from a table to a matrix."""
