"""The kernels of votes, kriging, metric learning and selection."""
