"""Kernels, and their values a tile at a time. Begin with kernel.py."""
