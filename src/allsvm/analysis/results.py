"""The figures of a comparison: its table, its winner, and what the report draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from allsvm.analysis.contestant import Contestant
from allsvm.analysis.outer_folds import OuterFold
from allsvm.analysis.scores import confusion_counts, natural_order
from allsvm.analysis.statistics import estimate
from allsvm.machines import Unified
from allsvm.theory import equivalent_C

SHARES = ("accuracy", "balanced_accuracy")  # the scores that are shown as percentages
COLUMNS = (
    *("score", "low", "high", "difference", "difference_low", "difference_high", "p_value"),
    *("standing", "support_vectors", "fit_seconds", "predict_seconds", "C", "gamma", "gap"),
    *("converged", "cut_short", "same_as", "failure"),
)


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
    fixed_C: float | None
    n_classes: int
    seconds: float

    @cached_property
    def ranked(self) -> list[Contestant]:
        """The contestants that finished, the best first."""
        return sorted(
            (e for e in self.contestants if e.outcomes), key=lambda e: -e.scores.mean().round(12)
        )

    @property
    def best(self) -> str:
        return self.ranked[0].name

    @property
    def chance(self) -> float:
        return float(self.chance_scores.mean())

    @property
    def metric(self) -> str:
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
                    rows[name]["C"] = equivalent_C(row["C"], entry.machine, machine, self.n_classes)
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
        behind = estimate(
            entry.scores - self.ranked[0].scores, self.folds, max(1, len(self.ranked) - 1)
        )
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
        return pd.DataFrame(
            counts, pd.Index(labels, name="true"), pd.Index(labels, name="predicted")
        )

    def decided(self, machine: str | None = None) -> pd.Series:
        """Accuracy on the clearest held-out rows, by the share of rows that is kept."""
        right, outcomes = np.equal(*self.held_out(machine)), self._entry(machine).outcomes
        # Ranked within each fold, since the folds' models score on different scales.
        ranks = pd.concat(
            pd.Series(outcome.readings.clarity).rank(pct=True) for outcome in outcomes
        )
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
