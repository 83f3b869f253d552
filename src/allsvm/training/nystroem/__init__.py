"""`n_components`: a kernel replaced by explicit features. Begin at landmarks.py."""
