"""The count of rows that are unlike the training rows, and the note that `predict` gives of it."""

from collections import Counter

import numpy as np

from allsvm.cli.predictor import Answers
from allsvm.cli.saved_model import SavedModel
from allsvm.runtime.messages import counted, first_few, note, shown


class UnfamiliarRows:
    """Give it each batch's answers."""

    def __init__(self, model: SavedModel) -> None:
        self.model, self.n_rows, self.n_unfamiliar = model, 0, 0
        self.out_of_range: Counter[int] = Counter()  # rows, by feature

    def count(self, answers: Answers) -> None:
        rows, region = np.flatnonzero(answers.is_unfamiliar), self.model.parts.estimator.region
        self.n_rows += len(answers.is_unfamiliar)
        self.n_unfamiliar += len(rows)
        if region is not None and len(rows):
            counts = region.out_of_range(answers.rows.features[rows])
            self.out_of_range.update({int(at): int(counts[at]) for at in np.flatnonzero(counts)})

    def note(self, are_declined: bool, can_decline: bool) -> None:
        if not self.n_unfamiliar:
            return
        is_one = self.n_unfamiliar == 1
        fate = (
            "so the model does not answer there" if are_declined else "and may be predicted badly"
        )
        sentences = [
            f"{self.n_unfamiliar:,} of {counted(self.n_rows, 'row')} {'is' if is_one else 'are'} "
            f"unlike the training rows, {fate}."
        ]
        if columns := self._columns():
            named = first_few(f"{name} in {counted(n, 'row')}" for name, n in columns.most_common())
            sentences.append(f"Far outside the range of training: {named}. Check the units.")
        else:
            sentences.append("About 1 in 100 ordinary rows is counted too.")
        if not are_declined:
            declining = ", and --abstain declines them" * can_decline
            sentences.append(f"--familiarity shows which{declining}.")
        note(" ".join(sentences))

    def _columns(self) -> Counter[str]:
        """Rows, by the file's column. Empty if a step, such as PCA, mixes the columns."""
        parts, columns = self.model.parts, Counter[str]()
        sources = None
        if parts.steps:
            from allsvm.modelfile.steps import sources_of

            if (sources := sources_of(parts.steps)) is None:
                return columns
        for feature, count in self.out_of_range.items():
            name = self._name(feature if sources is None else int(sources[feature]))
            columns[name] = max(columns[name], count)
        return columns

    def _name(self, position: int) -> str:
        """Of what stands at that position after the encoding."""
        encoding, schema = self.model.parts.encoding, self.model.schema
        if not schema.kinds:
            return f"feature {position + schema.index_base}"
        return shown(encoding.column_of(position) if encoding else schema.columns[position])
