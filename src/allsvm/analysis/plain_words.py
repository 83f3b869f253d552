"""The terms of SVMs and of scores, in words for somebody who knows their data and not SVMs."""

import math

from allsvm.machines.words import MACHINE_WORDS

_SHARES = {"accuracy", "balanced_accuracy"}
_SCORE_NAMES = {"mean_miss": "mean miss in grades"}

SETTING_MEANINGS = {
    "C": "how tightly it fits",
    "gamma": "how sharply it may bend",
    "degree": "the highest power",
    "coef0": "the kernel's constant",
    "epsilon": "the error that it ignores",
    "nu": "the share of rows that it may get wrong",
    "n_components": "the rows that it is approximated by",
}


def explained(term: str, meaning: str | None) -> str:
    return f"{term} ({meaning})" if meaning else term


def machine_meaning(name: str, n_classes: int) -> str | None:
    """None for a regression, and for a machine that is not known by name."""
    if n_classes == 2:
        return "one boundary between the two classes"
    return MACHINE_WORDS.get(name)


def score_name(scoring: str) -> str:
    """A scorer's name, without the "neg_" that makes an error into a score."""
    weighted, name = "weighted " * scoring.startswith("weighted_"), _bare(scoring)
    name = name.removeprefix("neg_")
    return weighted + _SCORE_NAMES.get(name, name.replace("_", " "))


def score_text(scoring: str, score: float) -> str:
    """What goes with `score_name`."""
    if _bare(scoring) in _SHARES:
        return percent(score)
    return size(abs(score) if _bare(scoring).startswith("neg_") else score)


def _bare(scoring: str) -> str:
    return scoring.removeprefix("weighted_")


def size(error: float) -> str:
    return f"{error:,.0f}" if 1e3 <= error < 1e12 else f"{error:.4g}"


def percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return "-"
    if 0.999 < share < 1:  # Only a perfect score may read 100%.
        return f"{min(100 * share, 99.99):.2f}%"
    return f"{100 * share:.1f}%"
