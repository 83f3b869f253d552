"""Orders and choices of rows that look random, and are the same in every run."""

import numpy as np

# 2³² over the golden ratio. Its multiples spread evenly over the 32-bit numbers.
_GOLDEN = np.uint32(0x9E3779B9)


def shuffled_order(count: int) -> np.ndarray:
    """A fixed shuffle of `range(count)`.

    Summed class by class, terms of one sign pile up before they cancel, and float32 loses the rest.
    """
    return np.argsort(np.arange(count, dtype=np.uint32) * _GOLDEN)


def pseudo_random(numbers: np.ndarray) -> np.ndarray:
    """A value from 0 to 1 for each number, spread evenly over any run of them."""
    return numbers.astype(np.uint32) * _GOLDEN * 2.0**-32


def places_of_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Ascending. Of equal values, the first are taken."""
    if count >= len(values):
        return np.arange(len(values))
    least = np.partition(values, -count)[-count]
    is_taken = values >= least
    if surplus := np.count_nonzero(is_taken) - count:
        is_taken[np.flatnonzero(values == least)[-surplus:]] = False
    return np.flatnonzero(is_taken)
