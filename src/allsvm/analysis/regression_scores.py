"""How close a regression's predictions are, beside those of guessing the mean."""

import math
from typing import Any

import numpy as np
from scipy import stats

from allsvm.runtime.messages import note


def score_values(
    y: np.ndarray, predicted: np.ndarray, guessed: Any, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """The scores under the names that --json gives them.

    `guessed` is the mean of the training rows: one for each row, or one for all.
    """
    unit = float(np.ptp(y)) or 1.0  # Taken out, so that no square overflows or vanishes.
    errors, guesses = (predicted - y) / unit, (guessed - y) / unit
    spread = ((y - y.mean()) / unit) ** 2 if np.ptp(y) else np.zeros(len(y))

    def measures(errors: np.ndarray) -> dict[str, float]:
        mean_square = float(np.mean(errors**2))
        return {
            "r2": 1 - mean_square / spread.mean() if spread.any() else math.nan,
            "mae": unit * float(np.abs(errors).mean()),
            "rmse": unit * math.sqrt(mean_square),
        }

    low, high = _ratio_interval(errors**2, spread, groups)
    _, against_guessing = _ratio_interval(errors**2, guesses**2, groups)
    beats_guessing = None if math.isnan(against_guessing) else against_guessing < 1
    if beats_guessing is False:
        note("On these rows, the model is no better than guessing, as far as they can show.")
    return {
        "rows_scored": len(y),
        **measures(errors),
        "r2_interval": (1 - high, 1 - low),
        "guessing_the_mean": measures(guesses),
        "beats_guessing": beats_guessing,
    }


def _ratio_interval(
    above: np.ndarray, below: np.ndarray, groups: np.ndarray | None
) -> tuple[float, float]:
    """A 95 % interval for Σ above / Σ below, by the delta method on its logarithm.

    The rows of a group err together, so their terms are summed first.
    """
    units = np.arange(len(above)) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(units.max()) + 1
    if n_units < 3 or not below.any():  # Two rows lie equally far from their mean, whatever it is.
        return math.nan, math.nan
    if not above.any():
        return 0.0, 0.0
    influence = np.bincount(units, above / above.sum() - below / below.sum())
    error = math.sqrt(influence @ influence * n_units / (n_units - 1))
    ratio, factor = above.sum() / below.sum(), math.exp(stats.t.ppf(0.975, n_units - 1) * error)
    return float(ratio / factor), float(ratio * factor)
