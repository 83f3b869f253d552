"""Scores on held-out rows, and the comparison of machines.

`comparison` runs the `experiment`, `results` has figures, and `wording` and `report` show them.
"""
