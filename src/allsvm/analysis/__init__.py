"""Scores on held-out rows, and the comparison of machines.

`comparison` sets up the contestants, `schedule` runs them, `results` holds the figures, and
`wording`, `charts` and `report` present those.
"""
