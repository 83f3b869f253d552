"""One row's step of coordinate ascent on the dual, compiled. Both sweeps take it.

A row's step maximises, over the changes δ of its multipliers that stay within their bounds,

    g·δ − ½ k (diagonal · ‖δ‖² + coupling · (Σδ)²)

where g is the gradient and k the row's own kernel value. For most machines that is exact.
"""

from numpy import ndarray

from allsvm.runtime.compiled import compiled

FAR = 1e300
# A "max" row whose multipliers sum to this share of its bound is at the bound.
FULL = 1 - 1e-9
# Steps slightly longer than the exact one converge faster.
OVERSTEP = 1.15
# Rows of `work`, the scratch space for one row's multipliers.
GRADIENT, OLD, CAP, NEW = range(4)


@compiled(inner=True)
def _moved(work: ndarray, n: int, level: float, inverse: float) -> tuple[float, int]:
    """Step against gradients lowered by `level`. Returns Σδ and how many land between bounds."""
    total, free = 0.0, 0
    for k in range(n):
        wanted = work[OLD, k] + (work[GRADIENT, k] - level) * inverse
        new = min(max(wanted, 0.0), work[CAP, k])
        work[NEW, k] = new
        total += new - work[OLD, k]
        free += new == wanted
    return total, free


@compiled(inner=True)
def solve_row(work: ndarray, n: int, diagonal: float, coupling: float, room: float) -> None:
    """Set `work[NEW, :n]` to the best multipliers whose sum grows by at most `room`.

    All gradients are lowered by one level, coupling × Σδ. That is the root of a piecewise linear,
    rising function, which Newton's method finds in a few steps.
    """
    inverse, level, low, high = 1 / diagonal, 0.0, -FAR, FAR
    total = 0.0
    for _ in range(100):
        total, free = _moved(work, n, level, inverse)
        excess = level - coupling * total
        if abs(excess) <= 1e-9 * abs(level):
            break
        if excess > 0:
            high = level
        else:
            low = level
        better = level - excess / max(1 + coupling * inverse * free, 1e-9)
        if abs(better - level) <= 1e-14 * abs(level):
            break
        level = better if low < better < high else (low + high) / 2
    # With no caps of their own, Σδ is convex in the level, so Newton's method cannot overshoot.
    for _ in range(n + 1):
        if total <= room:
            break
        total, free = _moved(work, n, level, inverse)
        if free == 0:
            break
        level += (total - room) / (free * inverse)
        total, still_free = _moved(work, n, level, inverse)
        if still_free == free:
            break


@compiled(inner=True)
def step_row(
    work: ndarray,
    n: int,
    kernel: float,
    norm: float,
    diagonal: float,
    coupling: float,
    room: float,
    bound: float,
) -> None:
    """Set `work[NEW, :n]`. `norm` bounds any one code's, and `kernel` is the row's own value."""
    # A floor keeps the step finite for an all-zero row, and for a kernel that is not convex.
    kernel = max(kernel, 1e-6 / bound)
    movable, last = 0, 0
    for k in range(n):
        work[NEW, k] = work[OLD, k]
        g, old = work[GRADIENT, k], work[OLD, k]
        if (old > 0 and (g < 0 or room < FAR)) or (g > 0 and old < work[CAP, k]):
            movable, last = movable + 1, k
    if movable == 1 and (n == 1 or room == FAR):
        wanted = work[OLD, last] + min(work[GRADIENT, last] / (kernel * norm + 1e-300), room)
        work[NEW, last] = min(max(wanted, 0.0), work[CAP, last])
    else:
        solve_row(work, n, kernel * diagonal + 1e-300, kernel * coupling, room)


@compiled(inner=True)
def take_step(
    work: ndarray,
    n: int,
    members: ndarray,
    y: int,
    codes: tuple,
    alpha: ndarray,
    touched: ndarray,
    moves: ndarray,
) -> int:
    """Store a row's new multipliers. Lists the outputs whose weights move, and counts them."""
    shared_outputs, shared_values, outputs, values, metric = codes
    total, count = 0.0, 0
    for k in range(n):
        v = members[k]
        delta, alpha[v] = work[NEW, k] - work[OLD, k], work[NEW, k]
        total += delta
        for p in range(outputs.shape[1] if delta else 0):
            touched[count], moves[count] = outputs[v, p], delta * values[v, p]
            count += 1
    for p in range(shared_outputs.shape[1] if total else 0):
        t = shared_outputs[y, p]
        touched[count], moves[count] = t, total * shared_values[y, p] * metric[t]
        count += 1
    return count


@compiled(inner=True)
def violation_of(rise: float, fall: float, is_max: bool, room: float, bound: float) -> float:
    """From the best gradient that can rise and the worst that can fall."""
    if not is_max or rise == -FAR:
        return max(rise, -fall)
    return max(rise, 0.0) - (min(fall, 0.0) if room > (1 - FULL) * bound else fall)
