"""One block of rows, solved with all others held still."""
