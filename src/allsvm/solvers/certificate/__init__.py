"""The proof that a model is optimal: its audit, and bounds on the optimum."""
