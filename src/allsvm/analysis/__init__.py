"""Scores on held-out rows, the comparison of machines, and a model's `explanation`.

`comparison` runs the `experiment`, `results` has figures, and `wording` and `report` show them.
`model_report` is the page on one model.
"""
