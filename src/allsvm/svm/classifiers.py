"""The one-vs-one classifiers, with LIBSVM's votes, ties and layout of coefficients."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from allsvm.estimators.default_score import HasDefaultScore
from allsvm.machines import Machine, NuOneVsOne, OneVsOne
from allsvm.model.readout import VoteReadout
from allsvm.model.votes import PlainVotes
from allsvm.svm.kernel_face import KernelFace
from allsvm.svm.sigmoids import fitted_sigmoids
from allsvm.training.targets import Targets, checked_targets
from allsvm.training.train import Trained

# scikit-learn's default is False, or from version 1.9 a word that means the same.
_NO_PROBABILITY = getattr(svm.SVC(), "probability", False)
_PROBABILITY_RULE = {
    "probability": ["boolean", *svm.SVC._parameter_constraints.get("probability", [])[1:]]
}
_ONE_VS_ONE = OneVsOne()


def _gives_probabilities(estimator: "OneVsOneFace") -> bool:
    if not estimator._wants_probabilities:
        raise AttributeError("Probabilities need probability=True.")
    return True


class OneVsOneFace(HasDefaultScore, KernelFace):
    """A pair's output is positive for its first class, but with two classes for the second."""

    _sigmoids: np.ndarray  # (2, pairs), `probA_` and `probB_`, or (2, 0)
    _weighs_classes = True

    @property
    def _wants_probabilities(self) -> bool:
        return not isinstance(self.probability, str) and bool(self.probability)

    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        unweighted = checked_targets(y, None, self.class_weight, n_rows)  # "balanced" counts rows.
        self.class_weight_ = unweighted.class_weight
        if weights is None and (self._weighs_classes or self.class_weight is None):
            return unweighted
        factors = zip(unweighted.classes.tolist(), self.class_weight_.tolist(), strict=True)
        by_class = dict(factors) if self._weighs_classes else None
        return checked_targets(unweighted.classes[unweighted.codes], weights, by_class, n_rows)

    def _take(self, trained: Trained) -> None:
        super()._take(trained)
        self.classes_, self.n_iter_ = trained.request.targets.classes, trained.solved.rounds
        self.intercept_ = self._sign * self.intercept_
        if not self.break_ties and (pairs := trained.model.decoder.pairs) is not None:
            self.model_ = replace(trained.model, decoder=PlainVotes(pairs))
        wanted = self._wants_probabilities
        self._sigmoids = fitted_sigmoids(trained) if wanted else np.empty((2, 0))

    @property
    def _sign(self) -> float:
        """From the model's outputs to ours. They differ if only two of many classes had weight."""
        return -1.0 if len(self.model_.intercept) == 1 and len(self.classes_) > 2 else 1.0

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes. A tie goes to the first, unless `break_ties`."""
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError('break_ties must be False with decision_function_shape="ovo".')
        return self._evaluate(X, self._winners, self._readout.follows_decoder)

    def _winners(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes_[self._readout.winners(outputs)]

    @property
    def _readout(self) -> VoteReadout:
        return VoteReadout(self.model_, self.break_ties, self._sigmoids)

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes a vector, positive for the second. For more, each class's votes plus
        under ⅓ for its summed outputs, or with `decision_function_shape="ovo"` each pair's output.
        """
        return self._evaluate(X, self._decision)

    def _decision(self, outputs: np.ndarray) -> np.ndarray:
        if len(self.classes_) == 2:
            return outputs[:, 0]
        if self.decision_function_shape == "ovo":
            return self._sign * outputs
        return self._readout.scores(outputs)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Shape (rows, classes), by pairwise coupling. `predict` may pick another class."""
        if not self.probA_.size:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False."
            )
        return self._evaluate(X, self._readout.probabilities)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> np.ndarray:
        """A pair's first class has the chance 1 / (1 + exp(probA_ · f + probB_)), where f is
        positive for that class.
        """
        check_is_fitted(self)
        return self._sigmoids[0]

    @property
    def probB_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._sigmoids[1]

    _probA, _probB = probA_, probB_

    @cached_property
    def dual_coef_(self) -> Any:
        """Shape (classes − 1, support vectors): each one's coefficient against each other class.

        With `n_components` every landmark serves every pair, and there is a row for each pair.
        """
        support, pairs = self._fitted_support(), self.model_.decoder.pairs
        if pairs is None or self.certificate_.approximate:
            return self._like_X(self._sign * support.coefficients)
        entries = sparse.coo_array(support.coefficients)
        own = np.repeat(np.arange(len(support.counts)), support.counts)[entries.col]
        other = pairs[entries.row].sum(axis=1) - own
        packed = np.zeros((len(support.counts) - 1, entries.shape[1]))
        packed[other - (other > own), entries.col] = entries.data
        return self._like_X(packed)

    @cached_property
    def _coef(self) -> Any:
        check_is_fitted(self)
        return self._like_X(self._sign * self.model_.vectors)


class SVC(OneVsOneFace, svm.SVC):
    """A two-class SVM for each pair of classes, and a vote. `allsvm.svm` lists what it adds.

    min ½‖w‖² + C Σ_i s_i max(0, 1 ∓ f(x_i))
    """

    _namesake = svm.SVC
    _parameter_constraints = svm.SVC._parameter_constraints | _PROBABILITY_RULE

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        probability: bool | str = _NO_PROBABILITY,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
        n_components: int | None = None,
    ) -> None:
        self._keep(locals())

    def _program(self) -> tuple[Machine, float]:
        return _ONE_VS_ONE, float(self.C)


class NuSVC(OneVsOneFace, svm.NuSVC):
    """`SVC` in which each pair finds its own margin ρ. `allsvm.svm` lists what it adds.

    min ½‖w‖² + Σ_i s_i [−ν ρ + max(0, ρ ∓ f(x_i))]

    As in scikit-learn, `class_weight` has no effect. There is no `n_components`, as a rough kernel
    can leave the classes without a margin.
    """

    _namesake = svm.NuSVC
    _weighs_classes = False
    _parameter_constraints = svm.NuSVC._parameter_constraints | _PROBABILITY_RULE

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        probability: bool | str = _NO_PROBABILITY,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _program(self) -> tuple[Machine, float]:
        return NuOneVsOne(float(self.nu)), 1.0
