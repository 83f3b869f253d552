"""The one way from arrays to a model. Begin with `request.py` and `train.py`."""
