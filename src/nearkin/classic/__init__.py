"""The classic weighted vote, tuned by leave-one-out."""
