"""The fit of LIBSVM's sigmoids, one for each pair of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from allsvm.machines import Classes, NuOneVsOne, Part
from allsvm.machines.base import pairs_of
from allsvm.model.coupling import for_first
from allsvm.training.train import Trained
from allsvm.tuning import calibration


@dataclass(frozen=True)
class _NuOfAFold(NuOneVsOne):
    """A fold's classes may be a little less even than those for which `nu` was feasible."""

    def parts(self, classes: Classes) -> Sequence[Part]:
        lightest, heaviest = classes.weights.min(), classes.weights.max()
        return NuOneVsOne(min(self.nu, 2 * lightest / (lightest + heaviest))).parts(classes)


def fitted_sigmoids(final: Trained) -> np.ndarray:
    """Shape (2, pairs): `probA_` and `probB_`, from the outputs at rows that folds hold out."""
    request = replace(final.request, gamma=final.model.kernel.gamma)
    if isinstance(request.machine, NuOneVsOne):
        request = replace(request, machine=_NuOfAFold(request.machine.nu))
    final, whole = replace(final, request=request), request.targets
    rows, outputs, copies = calibration.held_out(final)
    pairs = pairs_of(int(whole.present.sum()))
    if not len(rows):  # Sigmoids fitted to the training rows would be far too sure.
        return np.outer([-1.0, 0.0], np.ones(len(pairs)))
    sample = calibration.observed(rows, whole, copies)
    # As in LIBSVM, weights move the planes, and the sigmoids count each row once.
    sample = replace(sample, weights=np.full(len(rows), sample.weights.mean()))
    return -calibration.pair_sigmoids(pairs, for_first(outputs), sample)
