"""The machines with a 1-norm penalty, as linear programs. Begin at solve.py."""
