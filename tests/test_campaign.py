import pytest
from campaign import WRONG, draw, draw_of_svm, run

pytest.importorskip("distributed")


@pytest.mark.parametrize("drawn, count, most_rows", [(draw, 100, 2000), (draw_of_svm, 49, 600)])
def test_no_fit_of_a_seeded_slice_is_wrong(drawn, count, most_rows):
    """`overran` is left to the long run, as it depends on the machine's load."""
    outcomes = list(run(range(count), [drawn], seconds=0.5, most_rows=most_rows))
    assert not [line for kind, line in outcomes if kind in WRONG and kind != "overran"]
    assert sum(kind == "sound" for kind, _ in outcomes) > len(outcomes) / 2
