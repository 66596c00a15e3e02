"""Feature weights by neighbourhood components analysis."""
