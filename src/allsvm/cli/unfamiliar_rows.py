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

    def note(self, are_declined: bool) -> None:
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
            sentences.append("--familiarity shows which, and --abstain declines them.")
        note(" ".join(sentences))

    def _columns(self) -> Counter[str]:
        """Rows, by the file's column. Empty if a step, such as PCA, mixes the columns."""
        steps, columns = self.model.parts.steps, Counter[str]()
        positions = np.fromiter(self.out_of_range, np.int64)
        if steps:
            from allsvm.modelfile.steps import sources_of

            if (sources := sources_of(steps)) is None:
                return columns
            positions = sources[positions]
        for name, count in zip(self._names(positions), self.out_of_range.values(), strict=True):
            columns[name] = max(columns[name], count)
        return columns

    def _names(self, positions: np.ndarray) -> list[str]:
        """Of what stands at those positions after the encoding."""
        encoding, schema = self.model.parts.encoding, self.model.schema
        if not schema.kinds:
            return [f"feature {at + schema.index_base}" for at in positions]
        if encoding is None:
            return [shown(schema.columns[at]) for at in positions]
        return [shown(name) for name in encoding.columns_of(positions)]
