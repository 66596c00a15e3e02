"""Safe writing, and the archive that every saved object uses."""
