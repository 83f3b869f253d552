"""A table as lines of text."""

from collections.abc import Iterable, Sequence

import pandas as pd

from allsvm.runtime.messages import printable


def text_table(
    header: Sequence[str], rows: Iterable[Iterable[object]], n_left: int = 1
) -> list[str]:
    """The lines of a table, with the first `n_left` columns to the left and the others right."""
    frame = pd.DataFrame([header, *map(list, rows)], dtype=object).map(printable)
    # The columns to the left are an index, which pandas parts by one space and never prints alone.
    frame = frame + [" " * (at < n_left - 1) for at in range(len(header))]
    frame["end"] = ""
    with pd.option_context("display.unicode.east_asian_width", True):
        text = frame.set_index(list(range(n_left))).to_string(
            header=False, index_names=False, sparsify=False, max_colwidth=41
        )
    return [line.rstrip() for line in text.split("\n")]
