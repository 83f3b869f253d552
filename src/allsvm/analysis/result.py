"""The result of a comparison: its table, and the figures behind the report."""

import os
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from allsvm.analysis import wording
from allsvm.analysis.folds import Fold
from allsvm.analysis.statistics import estimate
from allsvm.analysis.trial import Contestant
from allsvm.data.cells import natural_order
from allsvm.machines import Unified
from allsvm.runtime.atomic import atomic_write
from allsvm.theory import equivalent_C

COLUMNS = (
    *("score", "low", "high", "difference", "difference_low", "difference_high", "p_value"),
    *("standing", "support_vectors", "fit_seconds", "predict_seconds", "C", "gamma", "gap"),
    *("converged", "cut_short", "same_as", "failure"),
)


@dataclass(eq=False, repr=False)
class Comparison:
    """Print it, or leave it last in a notebook's cell. `to_html` writes the full report.

    Attributes
    ----------
    table : DataFrame, with a row for each machine, the best first
    scores : DataFrame of each machine's score on each fold
    verdict : the conclusion, in plain words
    best : the machine with the highest mean score, however slight its lead
    winner : `best` if it really beats chance and every other machine, else None
    chance : the mean score of guessing. NaN, and not tested, if the scorer cannot score a guess.
    folds : the (train, test) rows of each outer fold
    """

    entries: list[Contestant]
    y: np.ndarray
    groups: np.ndarray | None
    copies: np.ndarray | None
    folds: list[Fold]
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
            (e for e in self.entries if e.trials), key=lambda e: -e.scores.mean().round(12)
        )

    @property
    def best(self) -> str:
        return self.ranked[0].name

    @property
    def chance(self) -> float:
        return float(self.chance_scores.mean())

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
    def verdict(self) -> str:
        return " ".join(wording.verdict(self))

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know."""
        return wording.notes(self)

    @property
    def scores(self) -> pd.DataFrame:
        return pd.DataFrame({entry.name: entry.scores for entry in self.ranked}).rename_axis("fold")

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = {}
        for entry in [*self.ranked, *(entry for entry in self.entries if not entry.trials)]:
            rows[entry.name] = row = self._row(entry)
            for name, twin in entry.twins.items():
                rows[name] = row | {"same_as": entry.name}
                if entry.trials and isinstance(entry.machine, Unified):
                    rows[name]["C"] = equivalent_C(row["C"], entry.machine, twin, self.n_classes)
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="machine"), COLUMNS)

    def _row(self, entry: Contestant) -> dict[str, Any]:
        trials = entry.trials
        flags = {
            "converged": bool(trials) and all(trial.converged for trial in trials),
            "cut_short": any(trial.cut_short for trial in trials),
        }
        if not trials:
            return flags | {"standing": "failed", "failure": entry.failure}
        score = estimate(entry.scores, self.folds)
        least = 0 if self.scoring in wording.SHARES else -np.inf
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
            "support_vectors": np.mean([trial.support_vectors for trial in trials]),
            # Medians, as the first fit of a process also loads the compiled code.
            "fit_seconds": np.median([trial.fit_seconds for trial in trials]),
            "predict_seconds": np.median([trial.predict_seconds for trial in trials]),
            "C": entry.typical.C,
            "gamma": entry.typical.gamma,
            "gap": np.max([trial.gap for trial in trials]),
        }

    def confusion(self, machine: str | None = None) -> pd.DataFrame:
        """Counts of held-out rows, by true class (rows) and prediction. By default, for `best`."""
        classes = pd.Index(sorted(np.unique(self.y).tolist(), key=_class_order))
        counts = np.zeros((len(classes), len(classes)), int)
        for fold, trial in zip(self.folds, self._entry(machine).trials, strict=True):
            true, said = map(classes.get_indexer, (self.y[fold.test], trial.predicted))
            np.add.at(counts, (true, said), 1)
        return pd.DataFrame(counts, classes.rename("true"), classes.rename("predicted"))

    def decided(self, machine: str | None = None) -> pd.Series:
        """Accuracy on the clearest held-out rows, by the share of rows that is kept."""
        trials = self._entry(machine).trials
        right = np.concatenate(
            [t.predicted == self.y[fold.test] for fold, t in zip(self.folds, trials, strict=True)]
        )
        # Ranked within each fold, since the folds' models score on different scales.
        ranks = pd.concat(pd.Series(trial.readings.clarity).rank(pct=True) for trial in trials)
        ordered = pd.Series(right).groupby(-ranks.to_numpy()).agg(["sum", "size"]).cumsum()
        shares = pd.Index(ordered["size"] / len(right), name="share decided")
        return pd.Series((ordered["sum"] / ordered["size"]).to_numpy(), shares, name="accuracy")

    def search(self, machine: str | None = None) -> pd.DataFrame | None:
        """The inner folds' score by C (rows) and gamma, in the fold that chose the table's pair."""
        return self._entry(machine).typical.search

    def _entry(self, machine: str | None) -> Contestant:
        for entry in self.ranked:
            if machine is None or machine == entry.name or machine in entry.twins:
                return entry
        raise KeyError(f"{machine!r} is not among the machines that finished.")

    def to_html(self, path: str | os.PathLike[str] | None = None, *, title: str = "") -> str:
        """The report, as one self-contained page. It is also written to `path`, if given."""
        page = import_module("allsvm.analysis.report").page(self, title)
        if path is not None:
            with atomic_write(path) as file:
                file.write(page.encode(errors="replace"))
        return page

    def __repr__(self) -> str:
        return wording.as_text(self)

    def _repr_html_(self) -> str:
        return import_module("allsvm.analysis.report").summary(self)


def _class_order(label: Any) -> Any:
    return natural_order(label) if isinstance(label, str) else label
