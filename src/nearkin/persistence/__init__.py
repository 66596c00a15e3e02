"""Model files: the archive, its stored keys, and migrations."""
