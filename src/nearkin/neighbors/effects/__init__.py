"""What each column is worth, for the explanations by column."""
