"""A compiled table, the solver's state, and the optimality conditions."""
