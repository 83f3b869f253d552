"""The methods by which an estimator tells whether rows are like those that it was trained on."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from allsvm.backends.optional import optional_backend
from allsvm.estimators.input_checks import checked_features
from allsvm.model.familiar_region import FamiliarRegion
from allsvm.runtime.resources import thread_count
from allsvm.training.familiarity.sample import Sample, sample_of_fit
from allsvm.training.targets import Targets
from allsvm.training.user_arrays import is_lazy


class _PendingRegion:
    """A sample that stands for its region until that is first needed, as most fits never need it.

    It is pickled as the region, so that its rows do not leave the process. Copies share it.
    Threads that finish it at the same time get equal regions.
    """

    def __init__(self, sample: Sample) -> None:
        self._content: Sample | FamiliarRegion = sample

    def finished(self) -> FamiliarRegion:
        from allsvm.training.familiarity.region import region_of

        if isinstance(content := self._content, Sample):
            self._content = content = region_of(content)
        return content

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return copy, (self.finished(),)


class KnowsFamiliarRows:
    """An estimator calls `_remember_rows` in `fit`. A model file sets `familiar_region_`."""

    _region: _PendingRegion | FamiliarRegion | None = None

    def _remember_rows(self, X: Any, targets: Targets) -> None:
        """X is as `checked_features` leaves it."""
        self._region = None if self._has_own_kernel() else _PendingRegion(sample_of_fit(X, targets))

    def _has_own_kernel(self) -> bool:
        kernel = vars(self).get("kernel")
        return callable(kernel) or kernel == "precomputed"

    @property
    def familiar_region_(self) -> FamiliarRegion | None:
        """What `familiarity` reads, as plain data. None if the model cannot tell."""
        check_is_fitted(self)
        region = self._region
        return region.finished() if isinstance(region, _PendingRegion) else region

    @familiar_region_.setter
    def familiar_region_(self, region: FamiliarRegion | None) -> None:
        self._region = region

    def familiarity(self, X: Any) -> np.ndarray:
        """From 0 to 1: higher for a row that is more like the training rows.

        It is no probability. It falls for a value far out of its column's range, and for values
        that go together as they do in no class.
        """
        return self._of_rows(X, FamiliarRegion.familiarity, np.float64)

    def is_familiar(self, X: Any) -> np.ndarray:
        """Whether `familiarity` is at least 0.5, as it is for about 99 in 100 ordinary new rows."""
        return self._of_rows(X, FamiliarRegion.is_familiar, np.bool_)

    def _of_rows(self, X: Any, judge: Callable[..., np.ndarray], dtype: type) -> Any:
        if (region := self.familiar_region_) is None:
            raise ValueError(
                "A model with a precomputed or callable kernel cannot tell familiar rows from "
                "others, as only the kernel knows what a row means. Use a built-in kernel."
                if self._has_own_kernel()
                else "This model cannot tell familiar rows from others, as an earlier version of "
                "allsvm saved it. Train it again."
            )
        if not is_lazy(X):
            threads = thread_count(vars(self).get("n_jobs"))
            return judge(region, checked_features(self, X, reset=False), threads)
        dask = optional_backend("dask.rows")
        checked_features(self, dask.example_row(X), reset=False)
        return dask.map_rows(X, lambda rows: judge(region, rows), np.empty(0, dtype))
