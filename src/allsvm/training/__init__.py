"""The one way from arrays to a model."""
