"""A fitted model as plain parts, which predict without scikit-learn and are what a file holds."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from allsvm.data.feature_encoding import FeatureEncoding
from allsvm.machines import Argmax
from allsvm.model.familiar_region import FamiliarRegion
from allsvm.model.linear import linear_model
from allsvm.model.model import Model
from allsvm.model.readout import ScoreReadout, VoteReadout

OWN_SVC = "SVC"
# What each estimator answers with, by the name that a file gives it.
TASKS = {
    OWN_SVC: "classes",
    "svm.SVC": "classes",
    "svm.NuSVC": "classes",
    "svm.LinearSVC": "classes",
    "svm.SVR": "values",
    "svm.NuSVR": "values",
    "svm.LinearSVR": "values",
    "svm.OneClassSVM": "outliers",
}


@dataclass(frozen=True, eq=False)
class PlainEstimator:
    """An estimator's parameters and fitted attributes, by name. `kind` is one of `TASKS`."""

    kind: str
    parameters: dict[str, Any]
    fitted: dict[str, Any]

    @property
    def task(self) -> str:
        return TASKS[self.kind]

    @property
    def keeps_only_weights(self) -> bool:
        """Then it has `coef_` in place of a `model_`."""
        return self.kind in ("svm.LinearSVC", "svm.LinearSVR")

    @property
    def counts_votes(self) -> bool:
        return self.kind in ("svm.SVC", "svm.NuSVC")

    @property
    def width(self) -> int:
        return self.fitted["n_features_in_"]

    @cached_property
    def model(self) -> Model:
        if not self.keeps_only_weights:
            return self.fitted["model_"]
        return linear_model(self.fitted["coef_"], self.fitted["intercept_"], len(self.labels) or 1)

    @property
    def labels(self) -> np.ndarray:
        """Those that it can predict. A regression has none."""
        if self.task == "classes":
            return self.fitted["classes_"]
        return np.array([-1, 1] if self.task == "outliers" else [], np.int64)

    @cached_property
    def readout(self) -> ScoreReadout | VoteReadout:
        """Of an estimator that has `labels`."""
        if self.counts_votes:
            return VoteReadout(self.model, self.parameters["break_ties"], self.fitted["_sigmoids"])
        if self.task == "outliers":  # Two classes, with an output that is positive for the second.
            return ScoreReadout(replace(self.model, decoder=Argmax(), present=np.ones(2, bool)))
        return ScoreReadout(self.model, self.fitted["calibration_"] if self.is_own else None)

    @property
    def is_own(self) -> bool:
        """Whether it is an `allsvm.SVC`."""
        return self.kind == OWN_SVC

    @property
    def has_probabilities(self) -> bool:
        asked = self.parameters.get("probability")
        if not isinstance(asked, bool | np.bool_) or not asked:
            return False
        if self.counts_votes:
            return self.fitted["_sigmoids"].size > 0
        return self.is_own and self.fitted["calibration_"] is not None

    @property
    def region(self) -> FamiliarRegion | None:
        """Only a file has it, as an estimator finishes its own when that is first needed."""
        return self.fitted.get("familiar_region_")

    @property
    def training_rows(self) -> int:
        """How many it holds."""
        if self.model.kernel.is_precomputed or self.keeps_only_weights:
            return 0
        fitted = self.fitted
        vectors = fitted.get("support_vectors_") if self.is_own else fitted["_support"].vectors
        return 0 if vectors is None else vectors.shape[0]


@dataclass(frozen=True, eq=False)
class Parts:
    """Rows go through the `encoding`, if any, then through the `steps`, then to the `estimator`.

    origin, output : the encoder's facts about the training file, and what its `set_output` took
    steps : scikit-learn's fitted transformers. Only a model that has some imports scikit-learn.
    names : a pipeline's name for each of these parts, in order. Empty for a bare estimator.
    skipped : the name of each "passthrough" step, by its position in the pipeline
    """

    estimator: PlainEstimator
    encoding: FeatureEncoding | None = None
    origin: dict[str, Any] | None = None
    output: str | None = None
    steps: list[Any] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)

    @property
    def number_names(self) -> list[str]:
        """The column names, if any, that the first part after the encoding was fitted with."""
        fitted = vars(self.steps[0]) if self.steps else self.estimator.fitted
        return [str(name) for name in fitted.get("feature_names_in_", ())]

    @property
    def n_numbers(self) -> int:
        """The columns that this part takes."""
        return self.steps[0].n_features_in_ if self.steps else self.estimator.width
