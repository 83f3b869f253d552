"""Coordinate ascent on the dual, over a Gram matrix."""
