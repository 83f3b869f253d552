"""Which machine `train` takes without -m: the unified one, unless one-vs-one is clearly better."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from allsvm.analysis.plain_words import score_name, score_text
from allsvm.data.feature_encoding import FeatureMatrix
from allsvm.errors import InputError
from allsvm.estimators.input_checks import request_of
from allsvm.estimators.machine_trial import try_rival
from allsvm.estimators.svc import SVC
from allsvm.runtime.messages import counted, note
from allsvm.training.checkpoint import Checkpoint
from allsvm.training.plan import plan_for

# With more, the pairs take several times as long as the unified machine to fit and to predict.
_MOST_CLASSES = 100


def choose_machine(
    svc: SVC, X: FeatureMatrix, y: Any, groups: np.ndarray | None, scoring: str
) -> dict[str, Any]:
    """The choice and its grounds, under the names that --json gives them. `svc` is unified."""
    if obstacle := _obstacle(svc, len(set(y))):
        return without_trial("unified", obstacle)
    try:
        # As in a search, a poor fit makes metrics warn.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            trial = try_rival(svc, "ovo", X, y, groups, scoring)
    except ValueError as error:  # If the fault is not the trial's alone, the fit itself stops.
        return without_trial("unified", f"its trial against one-vs-one failed: {error}".rstrip("."))
    if trial is None:
        return without_trial("unified", "there are too few rows to try one-vs-one against it")

    scoring = f"weighted_{scoring}" if trial.is_weighted else scoring
    unified, ovo = (score_text(scoring, s) for s in (trial.own_score, trial.rival_score))
    where = f"in a trial on {counted(trial.rows, 'held-out row')} ({score_name(scoring)}"
    if trial.rival_is_clearly_better:
        reason = f"it was clearly better than the unified machine {where} {ovo} against {unified})"
    else:
        reason = f"one-vs-one was not clearly better {where} {ovo} against unified's {unified})"
    return {
        "machine": "ovo" if trial.rival_is_clearly_better else "unified",
        "reason": reason,
        "scoring": scoring,
        "scores": {"unified": trial.own_score, "ovo": trial.rival_score},
        "rows": trial.rows,
    }


def without_trial(machine: str, reason: str) -> dict[str, Any]:
    return {"machine": machine, "reason": reason, "scoring": None, "scores": None, "rows": 0}


def _obstacle(svc: SVC, n_classes: int) -> str | None:
    if n_classes == 2:
        return "two classes need no choice"
    if svc.backend != "cpu":
        return f"one-vs-one does not run with --backend {svc.backend}"
    if n_classes > _MOST_CLASSES:
        return f"one-vs-one (-m ovo) is too slow to try unasked on over {_MOST_CLASSES} classes"
    return None


def set_aside_other_machine(checkpoint: str | None, svc: SVC, X: FeatureMatrix, y: Any) -> bool:
    """Moves the checkpoint away, if it holds this very fit but of the machine that was not taken.

    A resumed run may have another budget or backend, and so come to another choice.
    """
    if checkpoint is None:
        return False
    name = "unified" if svc.machine == "ovo" else "ovo"
    other = clone(svc).set_params(machine=name, backend="cpu")
    try:
        Checkpoint(checkpoint, plan_for(request_of(other, X, y, None, time.monotonic())))
    except InputError:
        return False
    moved = Path(checkpoint).replace(f"{checkpoint}.{name}")
    note(
        f"The checkpoint held a fit of -m {name}, which is not the choice this time. It is now "
        f"{moved}, and this fit starts afresh."
    )
    return True
