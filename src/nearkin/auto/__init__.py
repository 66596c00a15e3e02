"""The Auto estimators: learned metrics, local kriging and calibration."""
