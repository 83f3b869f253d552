"""The page of `train --report`. Import this inside a command: it is slow to load."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from allsvm.analysis import model_report
from allsvm.analysis.plain_words import SETTING_MEANINGS, explained, machine_meaning
from allsvm.cli import terminal
from allsvm.data.readers.dataset import Dataset
from allsvm.data.readers.labels import spelled_as_known
from allsvm.errors import InputError
from allsvm.machines.words import KERNEL_WORDS
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import counted, listed


def write_report(
    path: str,
    dataset: Dataset,
    report: dict[str, Any],
    trials: Sequence[tuple[Any, Any, np.ndarray]],
    seed: int,
) -> None:
    """Each of the `trials` is a fitted pipeline, rows that it never saw, and their labels."""
    if not trials:
        raise InputError("There are too few rows for a report: no fold has two classes to learn.")
    evidence = model_report.HeldOutEvidence(dataset.y, seed, dataset.schema.index_base)
    with terminal.status("Writing the report"):
        for model, X, y in trials:
            y = y if dataset.schema.target_kind else spelled_as_known(y, report["classes"].tolist())
            evidence.add(model, X, y, len(trials))
        about = model_report.About(
            Path(dataset.source).name,
            dataset.schema.label,
            dataset.groups is not None,
            _making(dataset, report),
            list(terminal.notes),
        )
        page = model_report.page(evidence, report, about)
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def _making(dataset: Dataset, report: dict[str, Any]) -> dict[str, str]:
    schema, machine, kernel = dataset.schema, report["machine"], report["kernel"]
    columns = counted(schema.width, "column") + f": {listed(schema.kinds, 30)}" * bool(schema.kinds)
    kind = "for numbers"
    if not schema.target_kind:
        kind = explained(f"of the kind {machine}", machine_meaning(machine, len(report["classes"])))
    settings = ", ".join(
        explained(f"{name} = {report[name]:.4g}", meaning)
        for name, meaning in SETTING_MEANINGS.items()
        if report.get(name) is not None
    )
    scored = "The model itself was trained on all the rows."
    if report["validation"]["method"] != "test file":
        scored += " For this page, models were trained in the same way without the scored rows."
    return {
        "Data": f"{counted(len(dataset.y), 'row')} and {columns}.",
        "Model": f"A support vector machine {kind}, with "
        f"{explained(f'the {kernel} kernel', KERNEL_WORDS.get(kernel))}.",
        "Settings": settings + ("; found by a search." if report["tuning"] else "; not tuned."),
        "Scored on": f"{report['validation']['description']}. {scored}",
    }
