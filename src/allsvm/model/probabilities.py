"""From a model's outputs to probabilities."""

from dataclasses import dataclass

import numpy as np

from allsvm.machines import Decoder
from allsvm.model.model import Model

# Enough for the predicted class to stay ahead when probabilities are rounded to float32.
LEAST_LEAD = 1e-5


@dataclass(frozen=True, eq=False)
class Calibration:
    """probabilities = softmax(evidence / temperature + offsets).

    temperature, offsets : one number, or one for each class that is present
    sigmoids : (2, pairs), for a pairwise machine
        The slope and intercept that turn each output into the log odds of its two classes.
    overrules : whether the likeliest class is predicted, in place of the decoder's winner
    lifts : whether the predicted class is put on top. With costs it need not be the likeliest.
    """

    temperature: float | np.ndarray
    offsets: float | np.ndarray = 0.0
    sigmoids: np.ndarray | None = None
    overrules: bool = False
    lifts: bool = True

    def logits(self, decoder: Decoder, outputs: np.ndarray) -> np.ndarray:
        return evidence(decoder, outputs, self.sigmoids) / self.temperature + self.offsets

    def probabilities(self, model: Model, outputs: np.ndarray) -> np.ndarray:
        """Shape (rows, classes), from outputs of shape (rows, outputs)."""
        logits = self.logits(model.decoder, outputs)
        ranking = logits if self.overrules else model.decoder.scores(outputs)
        probabilities = np.zeros((len(logits), len(model.present)))
        # SciPy's softmax takes longer to import than a small file takes to predict.
        logits = logits - logits.max(axis=1, keepdims=True)
        odds = np.exp(lifted(logits, ranking.argmax(axis=1)) if self.lifts else logits)
        probabilities[:, model.present] = odds / odds.sum(axis=1, keepdims=True)
        return probabilities


def deciding_scores(
    model: Model, calibration: Calibration | None, outputs: np.ndarray
) -> np.ndarray:
    """Shape (rows, classes). Their argmax is the prediction."""
    if calibration is not None and calibration.overrules:
        return calibration.probabilities(model, outputs)
    return model.class_scores(outputs)


def lead_of(model: Model, calibration: Calibration | None, outputs: np.ndarray) -> np.ndarray:
    """By how many margins the predicted class wins: none, where it overrules the decoder's."""
    lead = model.decoder.lead(outputs)
    if calibration is None or not calibration.overrules:
        return lead
    likeliest = calibration.logits(model.decoder, outputs).argmax(axis=1)
    return np.where(likeliest == model.decoder.scores(outputs).argmax(axis=1), lead, -np.abs(lead))


def lifted(logits: np.ndarray, winners: np.ndarray) -> np.ndarray:
    """A copy in which each row's winner is just ahead of all other classes."""
    logits = logits.copy()
    logits[np.arange(len(logits)), winners] = logits.max(axis=1) + LEAST_LEAD
    return logits


def evidence(decoder: Decoder, outputs: np.ndarray, sigmoids: np.ndarray | None) -> np.ndarray:
    """The decoder's, of shape (rows, classes), moved to sum to zero in each row."""
    scores = decoder.evidence(outputs, sigmoids)
    return scores - scores.mean(axis=1, keepdims=True)
