"""Uses a model: votes, decisions and explanations."""
