"""Cross-validation, its scores, and checks for leakage. It prints nothing."""
