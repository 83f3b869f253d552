"""Learning a `FamiliarRegion` from a sample of the training rows."""
