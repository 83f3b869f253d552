"""The rows in this process's memory, with a kernel cache."""
