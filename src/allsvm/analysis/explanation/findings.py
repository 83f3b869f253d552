"""The figures of an explanation."""

from dataclasses import dataclass

import pandas as pd

from allsvm.analysis.explanation.importance import Falls
from allsvm.analysis.explanation.reasons import Reasons


@dataclass(eq=False, repr=False)
class Findings:
    """See `Explanation`."""

    falls: Falls
    scoring: str
    has_labels: bool
    rows: list[Reasons]

    @property
    def columns(self) -> pd.DataFrame:
        return _summary(self.falls.columns)

    @property
    def importance(self) -> pd.Series:
        return self.columns["importance"]

    @property
    def spread(self) -> pd.Series:
        return self.columns["spread"]

    @property
    def bands(self) -> pd.DataFrame:
        return _summary(self.falls.bands)

    @property
    def words(self) -> pd.DataFrame:
        return _summary(self.falls.words)

    @property
    def score(self) -> float:
        return self.falls.score

    @property
    def n_rows(self) -> int:
        return self.falls.n_rows


def _summary(falls: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"importance": falls.mean(axis=1), "spread": falls.std(axis=1, ddof=0)})
    return table.sort_values("importance", ascending=False, kind="stable")
