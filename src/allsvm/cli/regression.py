"""What `train --regress` does differently. Import this inside a command: it is slow to load.

The target is scaled by way of C, epsilon and tol. That gives the fit of a standardised target,
and a model that predicts in the target's own units.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from allsvm.analysis.regression_scores import score_values
from allsvm.cli import fitting
from allsvm.cli.model_facts import unscaled
from allsvm.data.feature_encoding import FeatureMatrix
from allsvm.data.readers.dataset import Dataset
from allsvm.data.table_encoder import TableEncoder
from allsvm.runtime.messages import note
from allsvm.svm import SVR
from allsvm.svm.tuned import TunedSVR
from allsvm.tuning.grid import USUAL_EPSILON, target_scale


@dataclass(frozen=True, kw_only=True)
class RegressionRecipe(fitting.Recipe):
    """Its estimator and search have the C and tol of a target whose standard deviation is 1."""

    epsilon: float | None  # in the target's units
    seed: int

    def _fitted(
        self, svr: SVR, encoder: TableEncoder, X: FeatureMatrix, rows: Dataset, step: str
    ) -> tuple[str, SVR]:
        scale = target_scale(rows.targets())
        svr.set_params(C=svr.C * scale, tol=svr.tol * scale)
        facts = {"target_mean": float(rows.y.mean()), "target_scale": scale}
        encoder.origin = {**(encoder.origin or {}), **facts}
        svr.fit(X, rows.y, checkpoint=self.journal.checkpoint(step))
        if not step and not len(svr.support_) and svr.certificate_.converged:
            note(
                f"Every target lies within epsilon = {svr.epsilon:.6g} of one value, which is all "
                "that the model predicts. Pass a smaller --epsilon: it is in the target's units."
            )
        return "svr", svr

    def _suited(self, svr: SVR, rows: Dataset) -> SVR:
        usual = USUAL_EPSILON * target_scale(rows.targets())
        return svr.set_params(epsilon=usual if self.epsilon is None else self.epsilon)

    def _searched(self, svr: SVR, X: FeatureMatrix, rows: Dataset) -> tuple[Any, dict[str, Any]]:
        assert self.search is not None
        scale, given = target_scale(rows.targets()), dict(self.search)
        if "Cs" in given:
            given["Cs"] = [C * scale for C in given["Cs"]]
        epsilons = None if self.epsilon is None else [self.epsilon]
        given |= {"epsilons": epsilons, "scoring": self.scoring, "random_state": self.seed}
        search = TunedSVR(svr, refit=False, **given)
        best = search.fit(X, rows.y, groups=rows.groups).best_params_
        return search, best | {"C": unscaled(best["C"], scale)}

    def for_scoring(self, fitted: SVR) -> "RegressionRecipe":
        return self

    def predict_fold(self, training: Dataset, tested: Dataset, fit: fitting.FoldFit) -> list[Any]:
        return fit().predict(tested.X).tolist()

    def scores_of(self, found: fitting.HeldOut) -> dict[str, Any]:
        means = [np.full(len(test), found.dataset.y[kept].mean()) for kept, test in found.splits]
        return score_values(found.y, found.predicted, np.concatenate(means), found.units_of_rows)
