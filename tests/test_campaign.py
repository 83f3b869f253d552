import pytest
from campaign import WRONG, run

pytest.importorskip("distributed")


def test_no_fit_of_a_seeded_slice_is_wrong():
    """`overran` is left to the long run, as it depends on the machine's load."""
    outcomes = list(run(range(100), seconds=0.5, most_rows=2000))
    assert not [line for kind, line in outcomes if kind in WRONG and kind != "overran"]
    assert sum(kind == "sound" for kind, _ in outcomes) > len(outcomes) / 2
