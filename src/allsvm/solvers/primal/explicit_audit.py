"""The audit of a kernel model that was solved on the kernel's explicit features."""

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import LinearBackend
from allsvm.backends.weighted_sums import weighted_sums
from allsvm.runtime.threads import tasks
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.certificate.kernel_audit import KernelAudit
from allsvm.solvers.settings import Settings


class ExplicitAudit(KernelAudit):
    """Its first stage scores all rows afresh through w."""

    backend: LinearBackend

    def _rescore(self, evidence: Evidence, limit: float, settings: Settings) -> ndarray:
        dense, every = self.backend.rows.dense, np.arange(len(evidence.outputs))
        weights = weighted_sums(dense, every, evidence.coefficients, self.backend.workers)
        weights[:, self.backend.rows.constant] = 0
        for span in tasks(*dense.shape):
            evidence.outputs[span] = dense[span] @ weights.T
        self.note_reset(self.dtype, self.scale, evidence.state)
        # The terms of w may pile up with one sign all the way, and not only in sums of 64.
        evidence.errors[:] = 4 * self._errors_of(evidence.outputs)
        return super()._rescore(evidence, limit, settings)
