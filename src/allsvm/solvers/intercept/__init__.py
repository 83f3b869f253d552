"""The free intercept, whose price in the dual is the equality Σβ = 0."""
