from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from allsvm.analysis.scores import commonest_confusions, confusion_counts
from allsvm.analysis.text_table import text_table

LABELS = ["b", "10", "2"]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(LABELS), st.sampled_from(LABELS)), min_size=1))
def test_the_confusions_are_the_wrong_pairs_with_the_commonest_first(pairs):
    counts = confusion_counts(*np.array(pairs).T, LABELS)
    found = commonest_confusions(counts, LABELS, most=9)
    assert {(c.actual, c.predicted): c.rows for c in found} == Counter(
        pair for pair in pairs if pair[0] != pair[1]
    )
    assert [c.rows for c in found] == sorted((c.rows for c in found), reverse=True)


def test_a_text_table_puts_names_to_the_left_and_figures_to_the_right():
    rows = [["van", "van", 7], ["van", "007", "1,200"]]
    assert text_table(["true", "predicted", "rows"], rows, n_left=2) == [
        "true  predicted   rows",
        "van   van            7",
        "van   007        1,200",
    ]
    assert text_table(["a", "b"], [["xx", "y"]], n_left=2) == ["a   b", "xx  y"]


def test_wide_long_and_control_characters_do_not_break_its_columns():
    lines = text_table(["class", "rows"], [["細胞", 1], ["x" * 500, 2], ["a\nb\x1b", 3]])
    assert len(lines) == 4 and "\x1b" not in "".join(lines)
    assert len({cell_len(line) for line in lines}) == 1 and len(lines[2]) < 50
