"""A column of categories in an ONNX graph, which looks its cells up as it cannot tidy them."""

from collections.abc import Callable
from itertools import product
from typing import Any

import pandas as pd

from allsvm.data.cells import BLANK, MISSING, match_categories
from allsvm.data.kinds import read_values
from allsvm.data.raw_table import CellRules, table_of
from allsvm.modelfile.onnx_graph import GraphArray

_CASES: tuple[Callable[[str], str], ...] = (str, str.lower, str.upper, str.capitalize, str.title)
_FORMS = ("{}", " {}", "{} ", "{}.", "{}.0")


def one_hot(column: GraphArray, known: list[str], rules: CellRules) -> GraphArray:
    """From strings of shape (rows, 1) to (rows, known categories), all zero for an unseen one."""
    places, graph = _places_of_spellings(known, rules), column.graph
    # The one core operator that looks strings up in a hash table. Here it counts single words.
    counts = graph(
        "TfIdfVectorizer",
        column,
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        pool_strings=list(places),
        ngram_indexes=list(places.values()),
    )
    return graph.as_number(counts)


def _places_of_spellings(known: list[str], rules: CellRules) -> dict[str, int]:
    """The usual ways to write each category and a missing one, placed by the encoder's rules."""
    ways = product({*known, *BLANK, *MISSING}, _CASES, _FORMS)
    spellings = sorted({form.format(case(value)) for value, case, form in ways})
    table = table_of(pd.DataFrame({"cell": spellings}), rules)
    values: Any = read_values(table, {"cell": "category"})["cell"]
    found = zip(spellings, match_categories(values.to_pylist(), known), strict=True)
    # Each category needs a spelling, as the highest place sets the operator's width.
    own = {value: place for place, value in enumerate(known)}
    return own | {spelling: place for spelling, place in found if place >= 0}
