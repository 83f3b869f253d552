"""Data files of every format."""
