"""Programs with one output, given to SMO with no call from Python for each."""
