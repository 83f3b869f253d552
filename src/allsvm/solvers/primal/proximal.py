"""The multipliers that are best for a model, if they must stay near those of before.

They maximise g·α − ‖α − before‖² / 2σ within their bounds. That is before + σg, projected. A
squared loss also takes off ½ softness · α², which shrinks them.
"""

from numpy import ndarray

from allsvm.runtime.compiled import compiled
from allsvm.solvers.primal.working import Working


@compiled(inner=True)
def sigma_of(working: Working, v: int, sigma: float) -> float:
    """How far a free multiplier moves for each unit of its gradient."""
    return sigma / (1 + sigma * working.softness[v]) if working.softness.size else sigma


@compiled(inner=True)
def step_under_max(
    old: ndarray, gradient: ndarray, new: ndarray, bound: float, sigma: float, coupling: float
) -> bool:
    """One row's, less ½ coupling (Σ change)². Returns whether their sum is at its bound.

    `new` may be `gradient`. All gradients are lowered by one level, which rises as multipliers
    drop to zero, until no more do.
    """
    highest, before = gradient[0], 0.0
    for j in range(old.size):
        highest, before = max(highest, gradient[j]), before + old[j]
    for j in range(old.size):  # From the highest, as σg can be far larger than the bound.
        new[j] = old[j] + sigma * (gradient[j] - highest)
    level, n_above, is_full = -1e300, old.size + 1, False
    while True:
        count, total = 0, 0.0
        for j in range(old.size):
            count, total = count + (new[j] > level), total + (new[j] if new[j] > level else 0.0)
        if count == 0 or count >= n_above:
            break
        unbounded = sigma * (coupling * (total - before) - highest) / (1 + sigma * coupling * count)
        bounded, n_above = (total - bound) / count, count
        level, is_full = max(unbounded, bounded), bounded >= unbounded
    for j in range(old.size):
        new[j] = max(new[j] - level, 0.0)
    return is_full


@compiled(inner=True, inline=False)
def follow(
    is_max: bool,
    working: Working,
    gradient: ndarray,
    sigma: float,
    fall: ndarray,
    length: float,
    now: ndarray,
    trial: ndarray,
) -> tuple[float, float]:
    """trial ← those of a working set, where the gradients have dropped by length × fall.

    Returns (now − trial) · fall, and the rate at which that grows with the length.
    """
    if is_max:
        return _under_max(working, gradient, sigma, fall, length, now, trial)
    return _under_sum(working, gradient, sigma, fall, length, now, trial)


@compiled(reorder=True, inner=True)
def _under_sum(
    working: Working,
    gradient: ndarray,
    sigma: float,
    fall: ndarray,
    length: float,
    now: ndarray,
    trial: ndarray,
) -> tuple[float, float]:
    alpha, upper, gain, rate = working.alpha, working.upper, 0.0, 0.0
    softness, is_squared = working.softness, working.softness.size > 0
    for v in range(alpha.size):
        share = 1 / (1 + sigma * softness[v]) if is_squared else 1.0
        wanted = share * (alpha[v] + sigma * (gradient[v] - length * fall[v]))
        trial[v] = new = min(max(wanted, 0.0), upper[v])
        gain += (now[v] - new) * fall[v]
        rate += share * fall[v] * fall[v] if new == wanted else 0.0
    return gain, sigma * rate


@compiled(inner=True)
def _under_max(
    working: Working,
    gradient: ndarray,
    sigma: float,
    fall: ndarray,
    length: float,
    now: ndarray,
    trial: ndarray,
) -> tuple[float, float]:
    gain, rate = 0.0, 0.0
    for v in range(trial.size):
        trial[v] = gradient[v] - length * fall[v]
    for k in range(working.rows.size):
        first, last = working.starts[k], working.starts[k + 1]
        old, new = working.alpha[first:last], trial[first:last]
        is_full = step_under_max(old, new, new, working.upper[first], sigma, 0.0)
        count, total = 0, 0.0
        for v in range(first, last):
            gain += (now[v] - trial[v]) * fall[v]
            if trial[v] > 0:
                count, total, rate = count + 1, total + fall[v], rate + fall[v] * fall[v]
        rate -= total * total / count if is_full and count else 0.0
    return gain, sigma * max(rate, 0.0)
