"""Compiling, vector operations, threads, memory, time limits and atomic files."""
