"""Outlier scores: how far each row lies from its neighbours."""
