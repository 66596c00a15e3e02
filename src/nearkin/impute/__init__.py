"""Imputation from the nearest rows that have a cell."""
