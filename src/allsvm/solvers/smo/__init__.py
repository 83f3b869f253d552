"""Two classes by steps on two rows at a time, for many pairs in one compiled call."""
