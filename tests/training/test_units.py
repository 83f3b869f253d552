"""A regression's targets may be on any scale."""

import numpy as np
import pytest
from sklearn import svm

from allsvm.svm import SVR, NuSVR

random = np.random.default_rng(0)
X = random.normal(size=(600, 2))
y = X @ [1, 2] + 0.3 * random.normal(size=600)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e-3, 50, 1e9, 1e95])
@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_scaling_the_targets_with_C_and_tol_scales_the_model(kind, scale):
    expected = getattr(svm, kind.__name__)(tol=1e-6).fit(X, y).predict(X)
    tube = {"epsilon": 0.1 * scale} if kind is SVR else {}
    model = kind(C=scale, tol=1e-3 * scale, **tube).fit(X, y * scale)
    assert model.certificate_.converged and 0 < model.certificate_.violation <= 1e-3 * scale
    np.testing.assert_allclose(model.predict(X) / scale, expected, atol=0.01)
