"""What all features share: the model, ranked neighbours, votes and leave-one-out."""
