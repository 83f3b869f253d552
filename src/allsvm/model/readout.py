"""How a classifier's outputs become its answers, for the estimators and the command line alike.

Each method takes outputs of shape (rows, outputs). `winners` gives positions among the classes,
and `scores` and `probabilities` have a column for each class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.machines import Votes
from allsvm.machines.winners import IN_DOUBT
from allsvm.model.coupling import coupled, pair_chances
from allsvm.model.model import Finish, Model
from allsvm.model.probabilities import Calibration, deciding_scores, lead_of
from allsvm.model.votes import PlainVotes
from allsvm.runtime.threads import tasks


def classes_at(
    model: Model,
    X: Any,
    classes: np.ndarray,
    finish: Finish,
    threads: int,
    checked: Callable[[Any], Any] | None = None,
) -> np.ndarray:
    """Each row's class, where `finish` gives it only for the rows that `sure_winners` leaves.

    Those rows are `checked` first, if X has not been.
    """
    winners = model.sure_winners(X, threads)
    found = classes.take(winners)
    if len(in_doubt := np.flatnonzero(winners == IN_DOUBT)):
        width = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[-1]
        for some in tasks(len(in_doubt), width / (4 * threads)):
            rows = X[in_doubt[some]]
            found[in_doubt[some]] = model.evaluate(
                checked(rows) if checked else rows, finish, threads
            )
    return found


@dataclass(eq=False)
class ScoreReadout:
    """The highest score wins, unless the calibration overrules it."""

    model: Model
    calibration: Calibration | None = None

    @property
    def follows_decoder(self) -> bool:
        """Whether the winner is the argmax of the decoder's scores."""
        return self.calibration is None or not self.calibration.overrules

    def winners(self, outputs: np.ndarray) -> np.ndarray:
        return deciding_scores(self.model, self.calibration, outputs).argmax(axis=1)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return self.model.class_scores(outputs)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        assert self.calibration is not None
        return self.calibration.probabilities(self.model, outputs)

    def is_decided(self, outputs: np.ndarray, threshold: float, tol: float) -> np.ndarray:
        """Whether the winner leads by `threshold` margins, as far as a fit to `tol` can tell."""
        return lead_of(self.model, self.calibration, outputs) >= threshold - tol


@dataclass(eq=False)
class VoteReadout:
    """LIBSVM's votes, ties and probabilities. ONNX export runs `ranking` and `scores` too."""

    model: Model
    break_ties: bool
    sigmoids: np.ndarray  # (2, pairs), or (2, 0) without probabilities

    @property
    def follows_decoder(self) -> bool:
        """It does not if `break_ties` has changed since the fit."""
        is_as_fitted = isinstance(self.model.decoder, PlainVotes) != bool(self.break_ties)
        return is_as_fitted or len(self.model.intercept) == 1

    def winners(self, outputs: np.ndarray) -> np.ndarray:
        return self.model.present.nonzero()[0][self.ranking(outputs).argmax(axis=1)]

    def ranking(self, outputs: Any) -> Any:
        """Shape (rows, classes that had weight). Its argmax wins."""
        decoder: Any = self.model.decoder
        if decoder.pairs is None:
            return (outputs >= 0) * np.array([-1.0, 2.0]) + np.array([1.0, 0.0])
        return (Votes if self.break_ties else PlainVotes).scores(decoder, outputs)

    def scores(self, outputs: Any) -> Any:
        decoder: Any = self.model.decoder
        scores = (
            decoder.scores(outputs) if decoder.pairs is None else Votes.scores(decoder, outputs)
        )
        return self.model.with_absent_classes(scores)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        present = self.model.present
        chances = pair_chances(outputs, self.sigmoids)
        probabilities = np.zeros((len(outputs), len(present)))
        probabilities[:, present] = coupled(chances, int(present.sum()))
        return probabilities
