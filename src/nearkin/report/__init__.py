"""Results as plots and as one offline page."""
