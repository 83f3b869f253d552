"""The figures of a comparison: its table, its winner, and what the report draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from allsvm.analysis.experiment import Contestant, OuterFold
from allsvm.analysis.plain_words import score_name
from allsvm.analysis.scores import confusion_counts, natural_order
from allsvm.estimators.scoring import NEG_MEAN_COST, NEG_MEAN_MISS
from allsvm.machines import Unified
from allsvm.theory import equivalent_C

SHARES = ("accuracy", "balanced_accuracy")  # the scores that are shown as percentages
LEVEL = 0.05  # of the tests and intervals
COLUMNS = (
    *("score", "low", "high", "difference", "difference_low", "difference_high", "p_value"),
    *("standing", "support_vectors", "fit_seconds", "predict_seconds", "C", "gamma", "gap"),
    *("converged", "cut_short", "same_as", "failure"),
)


class Estimate(NamedTuple):
    """A mean, half the width of its interval, and the p-value of its being 0."""

    mean: float
    radius: float
    p_value: float
    is_real: bool  # whether the interval excludes 0


def estimate(values: np.ndarray, folds: list[OuterFold], n_tests: int = 1) -> Estimate:
    """Nadeau and Bengio's corrected resampled t, for one value a fold.

    The folds share training rows, so the mean's variance is s²(1/folds + test/train), not s²/folds.
    Bonferroni's factor makes the 95 % hold for `n_tests` such estimates together.
    """
    n_test = np.mean([len(fold.test) for fold in folds])
    n_train = np.mean([len(fold.train) for fold in folds])
    # Scores move in steps of one row, so folds that happen to agree do not prove a spread of 0.
    spread = max(np.std(values, ddof=1), 1 / n_test)
    error = spread * np.sqrt(1 / len(folds) + n_test / n_train)
    mean, t = float(np.mean(values)), stats.t(len(folds) - 1)
    p_value = min(1.0, 2 * n_tests * float(t.sf(abs(mean) / error)))
    return Estimate(mean, float(error * t.isf(LEVEL / 2 / n_tests)), p_value, p_value < LEVEL)


@dataclass(eq=False, repr=False)
class Results:
    """The contestants' scores on each fold, and what follows from them. See `Comparison`."""

    contestants: list[Contestant]
    y: np.ndarray
    groups: np.ndarray | None
    copies: np.ndarray | None
    folds: list[OuterFold]
    chance_scores: np.ndarray
    scoring: str
    kernel: str
    loss: str
    fixed_C: float | None
    n_classes: int
    seconds: float

    @cached_property
    def ranked(self) -> list[Contestant]:
        """The contestants that finished, the best first."""
        finished = (entry for entry in self.contestants if entry.outcomes)
        return sorted(finished, key=lambda entry: -entry.scores.mean().round(12))

    @property
    def best(self) -> str:
        return self.ranked[0].name

    @property
    def chance(self) -> float:
        return float(self.chance_scores.mean())

    @property
    def metric(self) -> str:
        if self.scoring in (NEG_MEAN_COST, NEG_MEAN_MISS):
            return f"minus the {score_name(self.scoring)}"
        return self.scoring.replace("_", " ") if self.scoring in SHARES else self.scoring

    def text(self, score: float) -> str:
        return f"{score:.1%}" if self.scoring in SHARES else f"{score:z.3f}"

    def digits(self, score: float) -> str:
        """As `text`, without a percent sign."""
        return f"{100 * score:z.1f}" if self.scoring in SHARES else f"{score:z.3f}"

    @cached_property
    def beats_chance(self) -> bool:
        if np.isnan(self.chance):
            return True
        lead = estimate(self.ranked[0].scores - self.chance_scores, self.folds, len(self.ranked))
        return lead.is_real and lead.mean > 0

    @property
    def winner(self) -> str | None:
        others = self.table.loc[[entry.name for entry in self.ranked[1:]]]
        # A machine that ran out of time has not been beaten.
        beaten = (others.standing == "worse") & ~others.cut_short
        return self.best if self.beats_chance and len(others) and beaten.all() else None

    @property
    def scores(self) -> pd.DataFrame:
        return pd.DataFrame({entry.name: entry.scores for entry in self.ranked}).rename_axis("fold")

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = {}
        for entry in [*self.ranked, *(entry for entry in self.contestants if not entry.outcomes)]:
            rows[entry.name] = row = self._row(entry)
            for name, machine in entry.equivalents.items():
                rows[name] = row | {"same_as": entry.name}
                if entry.outcomes and isinstance(entry.machine, Unified):
                    pair = entry.machine, machine
                    rows[name]["C"] = equivalent_C(row["C"], *pair, self.n_classes, self.loss)
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="machine"), COLUMNS)

    def _row(self, entry: Contestant) -> dict[str, Any]:
        outcomes = entry.outcomes
        flags = {
            "converged": bool(outcomes) and all(outcome.converged for outcome in outcomes),
            "cut_short": any(outcome.cut_short for outcome in outcomes),
        }
        if not outcomes:
            return flags | {"standing": "failed", "failure": entry.failure}
        score = estimate(entry.scores, self.folds)
        least = 0 if self.scoring in SHARES else -np.inf
        is_unbounded = self.scoring in ("score", "positive_likelihood_ratio")
        most = np.inf if is_unbounded else 0 if self.scoring.startswith("neg_") else 1
        is_best = entry is self.ranked[0]
        n_rivals = max(1, len(self.ranked) - 1)
        behind = estimate(entry.scores - self.ranked[0].scores, self.folds, n_rivals)
        return flags | {
            "score": score.mean,
            "low": max(least, score.mean - score.radius),
            "high": min(most, score.mean + score.radius),
            "difference": behind.mean,
            "difference_low": np.nan if is_best else behind.mean - behind.radius,
            "difference_high": np.nan if is_best else behind.mean + behind.radius,
            "p_value": np.nan if is_best else behind.p_value,
            "standing": "best" if is_best else "worse" if behind.is_real else "tied",
            "support_vectors": np.mean([outcome.support_vectors for outcome in outcomes]),
            # Medians, as the first fit of a process also loads the compiled code.
            "fit_seconds": np.median([outcome.fit_seconds for outcome in outcomes]),
            "predict_seconds": np.median([outcome.predict_seconds for outcome in outcomes]),
            "C": entry.typical.C,
            "gamma": entry.typical.gamma,
            "gap": np.max([outcome.gap for outcome in outcomes]),
        }

    def held_out(self, machine: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The true classes of all folds' held-out rows, and the predicted ones."""
        predicted = np.concatenate([outcome.predicted for outcome in self._entry(machine).outcomes])
        return self.y[np.concatenate([fold.test for fold in self.folds])], predicted

    def confusion(self, machine: str | None = None) -> pd.DataFrame:
        """Counts of held-out rows, by true class (rows) and prediction. By default, for `best`."""
        labels = sorted(np.unique(self.y).tolist(), key=natural_order)
        counts = confusion_counts(*self.held_out(machine), labels)
        return pd.DataFrame(counts, labels, labels).rename_axis(index="true", columns="predicted")

    def decided(self, machine: str | None = None) -> pd.Series:
        """Accuracy on the clearest held-out rows, by the share of rows that is kept."""
        right, outcomes = np.equal(*self.held_out(machine)), self._entry(machine).outcomes
        # Ranked within each fold, since the folds' models score on different scales.
        ranks = pd.concat(pd.Series(fold.readings.clarity).rank(pct=True) for fold in outcomes)
        ordered = pd.Series(right).groupby(-ranks.to_numpy()).agg(["sum", "size"]).cumsum()
        shares = pd.Index(ordered["size"] / len(right), name="share decided")
        return pd.Series((ordered["sum"] / ordered["size"]).to_numpy(), shares, name="accuracy")

    def search(self, machine: str | None = None) -> pd.DataFrame | None:
        """The inner folds' score by C (rows) and gamma, in the fold that chose the table's pair."""
        return self._entry(machine).typical.search

    def _entry(self, machine: str | None) -> Contestant:
        for entry in self.ranked:
            if machine is None or machine == entry.name or machine in entry.equivalents:
                return entry
        raise KeyError(f"{machine!r} is not among the machines that finished.")
