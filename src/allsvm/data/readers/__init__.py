"""Data files of every format.

`formats` reads any of them as `RawTable`s. `dataset` makes training rows of those, and `batches`
reads later files for a model whose `Schema` says what it expects.
"""
