"""Compiling ahead of time, for `allsvm warmup` and for the package's build."""
