"""The order of classes that are grades."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from allsvm.data.cell_values import decimal_mark, parse_numbers, without_percent
from allsvm.data.cells import match_values, tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown


def typed_order(text: str, classes: Sequence[str]) -> list[str]:
    """From such as "low,medium,high", spelled as the classes are. It may have more grades."""
    parts, grades = text.split(","), []
    most = 1 + max(label.count(",") for label in classes)
    while parts:
        # A label may hold commas, so the longest run of parts that is a class comes first.
        runs = [tidy(",".join(parts[:length])) for length in range(1, most + 1)]
        places = match_values(runs, classes)
        last = max((at for at, place in enumerate(places) if place >= 0), default=0)
        grades.append(runs[0] if places[last] < 0 else classes[places[last]])
        parts = parts[last + 1 :]
    grades = [grade for grade in grades if grade]
    others = [grade for grade in grades if grade not in classes]
    if repeated := [grade for grade, count in Counter(grades).items() if count > 1]:
        raise InputError(f"--order names {shown(repeated[0])} twice. Name each class once.")
    if missing := [label for label in classes if label not in grades]:
        instead = f", and no class is called {listed(others)}" * bool(others)
        raise InputError(
            f"--order leaves out {listed(missing)}{instead}. Name every class, from the lowest to "
            "the highest, with commas between them."
        )
    if others:
        note(f"--order names {listed(others)}, which the model will never predict: it is no class.")
    return grades


def numbers_in_order(classes: Sequence[str]) -> list[str]:
    """Labels by their values. Words are refused, as the alphabet says nothing of grades."""
    texts = without_percent(pa.array(classes, pa.large_string()))
    values = parse_numbers(texts, decimal_mark(texts) or ".")
    if np.isnan(values).any() or len(np.unique(values)) < len(values):
        raise InputError(
            f"The order of the classes {listed(classes)} is needed, and they are not all different "
            "numbers. Name them from the lowest to the highest, as in --order low,medium,high."
        )
    return [classes[at] for at in np.argsort(values)]
