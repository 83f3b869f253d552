"""What TableEncoder makes of times, of Polars frames, of NA, of codes and of laboratory values."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from allsvm import TableEncoder
from allsvm.data import read_as
from allsvm.errors import DataNote, InputError

UNITS = st.sampled_from(["s", "ms", "us", "ns"])
seeded = settings(derandomize=True, deadline=None, max_examples=25)


def column(values, **more):
    return pd.DataFrame({"x": pd.Series(values, **more)})


def encoded(values, **parameters):
    return TableEncoder(scale="none", **parameters).fit_transform(column(values)).ravel()


@seeded
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4), UNITS, UNITS)
def test_durations_are_seconds_and_dates_are_days_in_any_unit(seconds, first, second):
    def frame(unit):
        wait, day = (np.array(seconds, f"{t}8[s]").astype(f"{t}8[{unit}]") for t in "mM")
        return pd.DataFrame({"wait": wait, "day": day})

    found = TableEncoder(scale="none").fit(frame(first)).transform(frame(second))
    assert_allclose(found, np.column_stack([seconds, np.divide(seconds, 86400)]))


@pytest.mark.parametrize(
    "later",
    [
        column([datetime.timedelta(hours=26), datetime.timedelta(seconds=-30), None], dtype=object),
        column(["1 days 02:00:00", "-1 days +23:59:30", ""]),
        column(["1 day, 2:00:00", "-1 day, 23:59:30", "NaT"]),
        column(["26:00:00", "-0:00:30", None]),
    ],
)
def test_a_duration_is_the_same_as_an_object_or_as_text(later):
    encoder = TableEncoder(scale="none").fit(column(np.array([1, 2, 6], "m8[s]")))
    assert_array_equal(encoder.transform(later).ravel(), [93600, -30, 2])


def test_a_duration_and_a_bare_number_never_stand_for_each_other():
    durations, numbers = column(np.array([1, 2], "m8[s]")), column([1.0, 2.0])
    with pytest.raises(InputError, match="expected a duration"):
        TableEncoder().fit(durations).transform(numbers)
    with pytest.raises(InputError, match="expected a number"):
        TableEncoder().fit(numbers).transform(durations)


@pytest.mark.parametrize("kind", "mM")
@pytest.mark.parametrize("dtype", [None, "category"])
def test_times_as_categories_are_the_same_in_any_unit(kind, dtype):
    times = np.array([60, 120], f"{kind}8[s]")
    encoder = TableEncoder(categorical=["x"]).fit(column(times, dtype=dtype))
    later = column(times.astype(f"{kind}8[ns]"), dtype=dtype)
    assert_array_equal(encoder.transform(later), np.eye(2))


def test_clock_times_are_seconds_once_the_user_asks_for_them():
    times = [f"0:{minute}:00" for minute in range(10, 30)]
    with pytest.raises(InputError, match="--numeric x"):
        encoded(times)
    assert_array_equal(encoded(times, numeric=["x"]), 60 * np.arange(10, 30))


def test_a_period_is_the_date_on_which_it_starts():
    assert_array_equal(encoded(pd.period_range("1970-01", periods=3, freq="M")), [0, 31, 59])


def test_asking_for_a_date_as_numeric_keeps_it_a_date():
    assert_array_equal(encoded(["1970-01-02", "1970-01-05"], numeric=["x"]), [1, 4])


def test_a_polars_frame_gives_the_features_of_the_same_pandas_frame():
    polars = pytest.importorskip("polars")
    data = {
        "count": [1, None, 3, 8],
        "price": [decimal.Decimal(text) for text in ("1.5", "2", "2", "7")],
        "zip": ["10", "20", "10", None],
        "colour": ["red", None, "red", "NA"],
        "ripe": [True, False, None, True],
        "day": [datetime.date(2024, 1, day) for day in (1, 5, 5, 9)],
        "wait": [datetime.timedelta(minutes=minutes) for minutes in (1, 2, 4, 9)],
    }
    frames = (
        pd.DataFrame(data).astype({"zip": "category"}),
        polars.DataFrame(data, schema_overrides={"zip": polars.Categorical}),
    )
    expected = TableEncoder().fit_transform(frames[0])
    assert_allclose(TableEncoder().fit_transform(frames[1]), expected)
    for training, later in (frames, frames[::-1]):
        assert_allclose(TableEncoder().fit(training).transform(later), expected)


def test_so_do_arrows_batches_and_a_dask_frame():
    frame = pd.DataFrame({"wait": np.array([1, 2, 4], "m8[s]"), "zip": pd.Categorical([*"787"])})
    for X in (pa.record_batch(frame), pytest.importorskip("dask.dataframe").from_pandas(frame, 1)):
        found = TableEncoder(scale="none").fit_transform(X)
        assert_array_equal(found, [[1, 1, 0], [2, 0, 1], [4, 1, 0]])


def test_categories_may_be_arrows_string_views():
    pytest.importorskip("pyarrow", "18", reason="Earlier versions cannot cast them.")
    views = pa.DictionaryArray.from_arrays([0, 1, 0], pa.array(["7", "8"], pa.string_view()))
    assert TableEncoder().fit(pa.table({"zip": views})).categories_ == {"zip": ["7", "8"]}


@pytest.mark.parametrize("word", ["NA", "Na", "N/A", "null", "NAT", "Nan"])
def test_a_word_that_looks_missing_is_another_category_than_a_blank(word):
    encoder = TableEncoder().fit(column([word, "", None, "?", "EU", word]))
    assert encoder.categories_ == {"x": ["", "EU", word]}


@pytest.mark.parametrize(("training", "later"), [("", "NA"), ("NULL", ""), ("n/a", "NA")])
def test_a_later_spelling_of_missing_counts_as_trainings(training, later):
    encoder = TableEncoder().fit(column([training, "red"]))
    assert_array_equal(encoder.transform(column([later])), [[1, 0]])


def test_a_full_stop_or_wide_letters_make_no_category_of_their_own():
    found = TableEncoder().fit_transform(column(["red", "red.", "ｒｅｄ", "red", "blue"]))
    assert_array_equal(found, np.eye(2)[[1, 1, 1, 1, 0]])


def test_a_blank_never_becomes_north_america():
    encoder = TableEncoder().fit(column(["NA", "EU"]))
    with pytest.warns(DataNote, match="never saw"):
        assert not encoder.transform(column([""])).any()


WHOLE = [str(1194 + 7 * at) for at in range(40)]


@pytest.mark.parametrize(
    "codes",
    [
        WHOLE + ["B/7 1194", "QX 1203"],
        WHOLE + ["c536379", "c536383"],
        WHOLE + ["85123A", "85123B", "84406C", "84029G", "POST"],
        [f"{row}{seat}" for row in range(1, 9) for seat in "ABCDEF"],
    ],
)
def test_codes_are_categories_though_most_are_numbers(codes):
    assert TableEncoder().fit(column(codes * 2)).categories_ == {"x": sorted(codes)}


@pytest.mark.parametrize("form", ["{}-AAH{}", "{}-aah{}", "{}_Q{}", "{}Q{}"])
def test_ids_that_start_with_a_number_are_left_out(form):
    ids = [form.format(number, "ABCDEFGH"[at % 8]) for at, number in enumerate(WHOLE)]
    with pytest.warns(DataNote, match='"x": a different id'):
        assert list(TableEncoder().fit(column(ids).assign(y=0.5)).kinds_) == ["y"]


@pytest.mark.parametrize(
    "strays", [["about 7"], ["ABOUT 7"], ["about 7", "over 9"], ["10K", "5M"], ["<5", "BDL", "ND"]]
)
def test_strays_among_numbers_stay_an_error(strays):
    with pytest.raises(InputError, match=f'row 40.*found "{strays[0]}"'):
        encoded(WHOLE + strays)


LABORATORY = {"<X": "X/2", ">X": "X", "n.d.": None, "BDL": 0, "X g": "X*1000"}


def test_read_as_gives_bounds_words_and_units_their_numbers():
    cells = ["<0.5", "< 3", ">100", "bdl", "2g", "7", "n.d."]
    assert_array_equal(encoded(cells, read_as=LABORATORY), [0.25, 1.5, 100, 0, 2000, 7, 4.25])
    assert_array_equal(encoded(["<0,5", "1,5"], read_as=LABORATORY), [0.25, 1.5])
    assert_allclose(
        encoded(["<5%", "8%", "tr"], read_as={"<X": "X/2", "tr": 1}), [0.025, 0.08, 0.01]
    )
    assert_array_equal(encoded(["<4", "BDL"], read_as=LABORATORY), [2, 0])


def test_the_narrowest_meaning_wins():
    frame = pd.DataFrame({"Lead": ["BDL", "<1", "<2"], "zinc": ["BDL", "<1", "<2"]})
    meanings = LABORATORY | {"lead:BDL": 0.05, "<2": 9}
    found = TableEncoder(scale="none", read_as=meanings).fit_transform(frame)
    assert_array_equal(found.T, [[0.05, 0.5, 9], [0, 0.5, 9]])


def test_read_as_leaves_categories_alone():
    encoder = TableEncoder(read_as=LABORATORY).fit(column(["<30", "30-40", ">40"] * 2))
    assert encoder.categories_ == {"x": ["30-40", "<30", ">40"]}


def test_a_laboratory_value_is_refused_with_the_parameter_that_reads_it():
    with pytest.raises(InputError, match="read_as={'<X': 'X/2', 'BDL': '0'}") as error:
        encoded(["<0.5", "<0.1", "<0.2", "BDL"] * 3 + ["1.5", "2", "3"])
    assert "categorical" not in str(error.value)


def test_nor_is_a_flagged_measurement_offered_as_categories():
    with pytest.raises(InputError, match="read_as={'X H': 'X'}") as error:
        encoded(["1.5", "2.25", "7.5 H", "3.1"])
    assert "categorical" not in str(error.value)


@pytest.mark.parametrize(
    "meanings", [{"BDL": "low"}, {"BDL": "X/2"}, {"<X": "X/0"}, {"-999": None}, {"": 0}, ["BDL"]]
)
def test_a_meaning_that_makes_no_sense_is_refused(meanings):
    with pytest.raises(InputError, match="read.as"):
        encoded([1, 2], read_as=meanings)


@seeded
@given(st.text(min_size=1, max_size=4), st.lists(st.text(max_size=4), min_size=1, max_size=3))
def test_any_read_as_gives_finite_numbers_or_our_error(text, cells):
    try:
        found = encoded([*cells, text, "1"], read_as={text: 2}, numeric=["x"])
    except InputError as error:
        assert "--read-as" in str(error) or "row" in str(error)
    else:
        assert np.isfinite(found).all()


@pytest.mark.parametrize(
    ("cell", "option"),
    [
        ("0-5", "0-5=2.5"),
        ("2 to 3", "'2 to 3=2.5'"),
        ("12 m2", "'X m2=X'"),
        ("1/2", ""),
        ("B12", ""),
    ],
)
def test_a_range_is_offered_its_middle_and_a_code_no_pattern(cell, option):
    assert read_as.advice([cell], in_python=False).partition("--read-as ")[2] == option
