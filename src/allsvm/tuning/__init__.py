"""Folds, the search for C and gamma, and calibration."""
