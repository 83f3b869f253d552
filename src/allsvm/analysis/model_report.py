"""The page on one model, for a colleague. All its figures come from rows that were held out."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import is_regressor

from allsvm.analysis import pages
from allsvm.analysis.explanation import wording
from allsvm.analysis.explanation.findings import Findings
from allsvm.analysis.explanation.importance import WORK, Falls, pooled, usual_scoring
from allsvm.analysis.explanation.result import importances
from allsvm.analysis.plain_words import percent, size
from allsvm.analysis.scores import accuracy_interval, mostly_missed
from allsvm.errors import DataNote
from allsvm.plots import style
from allsvm.plots.classifiers import readings_of
from allsvm.runtime.messages import counted, listed, shown

_PROBABILITIES = (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1)
_LEADS = {"a close call": -math.inf, "fairly clear": 0.5, "clear": 1.0}
# A regression's rows are cut into at most so many bands, each of at least so many rows.
_MOST_BANDS, _ROWS_A_BAND = 10, 20
_STAKES = {
    "mean_cost": "A row costs {} on average",
    "mean_miss": "It misses by {} grades on average",
}
_FEW_ROWS = 200
# A column that alone holds this share of all importance, in so good a model, may be the answer.
_SUSPECT_SHARE, _SUSPECT_SCORE = 0.8, 0.97
_MANY_UNFAMILIAR = 0.05


class About(NamedTuple):
    source: str
    label: str | None
    are_grouped: bool
    making: dict[str, str]  # by heading
    notes: list[str]


class Band(NamedTuple):
    """Rows of which the model said much the same, and what was true of them."""

    name: str
    rows: int
    said: float
    true: float
    low: float
    high: float


@dataclass(eq=False)
class HeldOutEvidence:
    """What models made of rows that they never saw. `y` has the labels of all rows."""

    y: np.ndarray
    seed: int
    first_column: int  # The number of the first, where columns have no names.
    answers: list[pd.DataFrame] = field(default_factory=list)
    falls: list[Falls] = field(default_factory=list)
    scoring: str = ""

    def add(self, model: Any, X: Any, y: np.ndarray, n_models: int) -> None:
        """One of `n_models` fitted pipelines, and its held-out rows."""
        with warnings.catch_warnings(action="ignore", category=DataNote):
            svm, features = model[-1], model[:-1].transform(X)
            answers = {"true": y, "predicted": svm.predict(features)}
            answers["is_familiar"] = svm.is_familiar(features)
            if hasattr(svm, "predict_proba"):
                # With costs, the answer need not be the likeliest class.
                is_answer = answers["predicted"][:, None] == svm.classes_
                answers["probability"] = svm.predict_proba(features)[is_answer]
            elif not is_regressor(svm):
                answers["lead"] = readings_of(svm, features).clarity
            self.answers.append(pd.DataFrame(answers))
            self.scoring = usual_scoring(svm, self.y)
            can_score = np.ptp(y) > 0 if is_regressor(svm) else np.isin(y, svm.classes_).any()
            if len(y) > 1 and can_score:
                how = self.scoring, 5, self.seed, WORK / n_models, self.first_column
                self.falls.append(importances(model, X, y, *how)[0])


def page(evidence: HeldOutEvidence, report: dict[str, Any], about: About) -> str:
    """`report` is that of `train --json`."""
    answers, is_regression = pd.concat(evidence.answers), "r2" in report
    findings = (
        Findings(pooled(evidence.falls), evidence.scoring, True, []) if evidence.falls else None
    )
    kind = "values" if is_regression else "probability" if "probability" in answers else "lead"
    bands = _value_bands(answers) if is_regression else _class_bands(answers, kind)
    confusion = report.get("confusion_matrix")
    return pages.render(
        "model.html",
        **about._asdict(),
        verdict=(_value_verdict if is_regression else _class_verdict)(report),
        caveats=_caveats(report, answers, findings, about.are_grouped),
        matrix=confusion and pages.confusion_matrix(confusion["counts"], confusion["labels"]),
        kind=kind,
        bands=bands,
        chart=kind != "lead" and pages.chart(lambda ax: _draw(ax, bands, is_regression), 3.8),
        sections=wording.importance_sections(findings) if findings else [],
        importance_notes=wording.notes(findings) if findings else [],
        size=size,
    )


def _class_verdict(report: dict[str, Any]) -> list[str]:
    low, high = report["accuracy_interval"]
    sentences = [
        f"It is right for {percent(report['accuracy'])} of the rows that it never saw.",
        f"On new rows like these, expect an accuracy of {percent(low)} to {percent(high)}.",
        f"Always naming the commonest class gives {report['majority_share']:.1%}.",
        f"With each class counted equally, it finds {report['balanced_accuracy']:.1%}.",
    ]
    for name, words in _STAKES.items():
        if report.get(name) is not None:
            own, guessing = size(report[name]), size(report[f"{name}_of_guessing"])
            sentences.append(
                f"{words.format(own)}, against {guessing} for always naming the safest class."
            )
    return sentences


def _value_verdict(report: dict[str, Any]) -> list[str]:
    error, guessing = size(report["mae"]), size(report["guessing_the_mean"]["mae"])
    sentences = [
        f"It is off by {error} on average, for rows that it never saw.",
        f"Always guessing the mean is off by {guessing}.",
    ]
    if report["r2"] > 0:
        low, high = report["r2_interval"]
        span = (
            "" if math.isnan(low) else f"; on new rows like these, expect {low:.0%} to {high:.0%}"
        )
        sentences.append(f"It accounts for {report['r2']:.1%} of the variation (R²){span}.")
    return sentences


def _caveats(
    report: dict[str, Any], answers: pd.DataFrame, findings: Findings | None, are_grouped: bool
) -> list[str]:
    found = []
    if report["beats_guessing"] is False:
        found.append("Do not rely on this model: these rows do not show that it beats guessing.")
    if "per_class" in report and (missed := mostly_missed(report)):
        found.append(f"It misses most rows of {listed(missed)}.")
    if findings is not None and len(falls := findings.importance.clip(0)) > 1:
        is_alone = falls.iloc[0] > _SUSPECT_SHARE * falls.sum()
        if is_alone and findings.score > _SUSPECT_SCORE:
            found.append(
                f"The column {shown(falls.index[0])} nearly gives the answer by itself. Check that "
                "it is known before the answer is."
            )
    if (unfamiliar := 1 - answers.is_familiar.mean()) > _MANY_UNFAMILIAR:
        found.append(f"{unfamiliar:.0%} of the scored rows are unlike the training rows.")
    if len(answers) < _FEW_ROWS:
        found.append(
            f"Only {counted(len(answers), 'row')} could be scored, so all figures are rough."
        )
    if not report["certificate"]["converged"]:
        found.append("Training stopped before it had finished, so a better model may be possible.")
    if not are_grouped:
        found.append(
            "Each row was taken for a separate case. If several come from one person, sample or "
            "recording, the figures may be too good."
        )
    found.append(
        "The figures hold for rows gathered as these were. Another instrument, place or year can "
        "do worse, and a row that is unlike the training rows still gets an answer."
    )
    return found


def _class_bands(answers: pd.DataFrame, kind: str) -> list[Band]:
    edges = _PROBABILITIES[:-1] if kind == "probability" else list(_LEADS.values())
    bands = []
    for at, own in answers.groupby(np.digitize(answers[kind], edges) - 1):
        right = (own.true == own.predicted).to_numpy()
        if kind == "lead":
            name = list(_LEADS)[at]
        else:
            name = f"{100 * _PROBABILITIES[at]:.0f} to {_PROBABILITIES[at + 1]:.0%}"
        bands.append(
            Band(name, len(own), own[kind].mean(), right.mean(), *accuracy_interval(right))
        )
    return bands[::-1]


def _value_bands(answers: pd.DataFrame) -> list[Band]:
    ordered = answers.sort_values("predicted")
    count = min(_MOST_BANDS, max(1, len(ordered) // _ROWS_A_BAND))
    return [
        Band("", len(own), own.predicted.mean(), own.true.mean(), *own.true.quantile([0.1, 0.9]))
        for _, own in ordered.groupby(np.arange(len(ordered)) * count // len(ordered))
    ]


def _draw(ax: Axes, bands: Sequence[Band], is_regression: bool) -> None:
    said, true, low, high = np.array([band[2:] for band in bands]).T
    ax.vlines(said, low, high, color=style.COLOURS[0], lw=1.2)
    ax.plot(said, true, ls="", **style.look(0))
    ends = min(said.min(), true.min()), max(said.max(), true.max())
    ax.plot(ends, ends, color=style.FAINT, ls="--", lw=1, zorder=1)
    if is_regression:
        ax.set(xlabel="predicted", ylabel="true value")
        ax.locator_params(nbins=5)
        return
    ax.set(xlabel="probability that the model gave its answer", ylabel="answers that were right")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
