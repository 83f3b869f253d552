"""The audit of a kernel model that was solved on the kernel's explicit features."""

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import LinearBackend
from allsvm.backends.rows import combine
from allsvm.runtime.threads import tasks
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.certificate.kernel_audit import KernelAudit
from allsvm.solvers.settings import Settings


class ExplicitAudit(KernelAudit):
    """Its first stage scores all rows afresh through w."""

    backend: LinearBackend

    def _rescore(self, evidence: Evidence, limit: float, settings: Settings) -> ndarray:
        rows, beta = self.backend.rows(), evidence.coefficients
        features, support = rows.dense[:, : rows.constant], np.flatnonzero(beta.any(axis=1))
        weights = combine(features, support, beta[support], self.backend.workers)
        for span in tasks(*features.shape):
            evidence.outputs[span] = features[span] @ weights
        self.note_reset(self.dtype, self.scale, evidence.state)
        # The terms of w may pile up with one sign all the way, and not only in sums of 64.
        evidence.errors[:] = 4 * self._errors_of(evidence.outputs)
        return super()._rescore(evidence, limit, settings)
