import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

from allsvm import SVC, TableEncoder, compare
from allsvm.errors import DataNote


def recording(start, run_length, days=2, n_rows=360):
    """Three sensors that tell the state, which changes after each `run_length` rows."""
    state = np.arange(n_rows) // run_length % 3
    noise = np.random.default_rng(pd.Timestamp(start).day).normal(size=(n_rows, 3))
    table = pd.DataFrame(2.5 * np.eye(3)[state] + noise, columns=list("abc"))
    times = pd.Timestamp(start) + pd.to_timedelta(np.linspace(0, days, n_rows), "D").round("s")
    return table.assign(time=times), np.array(["idle", "run", "walk"])[state]


def people(rule, signal=0.0):
    random = np.random.default_rng(0)
    share = random.random(300)
    y = rule(share).astype(int)
    born = pd.Timestamp("1940-01-01") + pd.to_timedelta((share * 80 * 365).round(), "D")
    return pd.DataFrame({"mass": signal * y + random.normal(size=300), "born": born}), y


LATER = recording("2024-03-18", 1)


@pytest.mark.parametrize("run_length", [1, 30, 120])
@pytest.mark.parametrize("days", [0.1, 14])
def test_a_timestamp_is_left_out_and_a_later_week_is_predicted_as_without_it(run_length, days):
    X, y = recording("2024-03-01", run_length, days)
    with pytest.warns(DataNote, match='Left out.*"time".*--numeric time'):
        model = make_pipeline(TableEncoder(), SVC()).fit(X, y)
    without = make_pipeline(TableEncoder(ignore=["time"]), SVC()).fit(X, y)
    assert model.score(*LATER) == without.score(*LATER) > 0.85


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_so_is_one_written_as_unix_time(unit):
    X, y = recording("2024-03-01", 30)
    X["time"] = X.time.dt.as_unit(unit).astype("int64")
    with pytest.warns(DataNote, match='Left out.*"time"'):
        assert list(TableEncoder().fit(X, y).kinds_) == ["a", "b", "c"]
    assert TableEncoder(numeric=["time"]).fit(X, y).kinds_["time"] == "number"


@pytest.mark.parametrize("layout", ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_and_one_written_as_bare_digits(layout):
    X, y = recording("2024-03-01", 30, days=14)
    X["time"] = X.time.dt.strftime(layout).astype("int64")
    with pytest.warns(DataNote, match='Left out.*"time"'):
        assert list(TableEncoder().fit(X, y).kinds_) == ["a", "b", "c"]


def test_and_one_of_a_long_recording_that_takes_each_class_in_turn():
    X, y = recording("2024-03-01", 120, days=400)
    with pytest.warns(DataNote, match='Left out.*"time"'):
        assert list(TableEncoder().fit(X, y).kinds_) == ["a", "b", "c"]


@pytest.mark.parametrize("layout", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %B %y 00:00"])
def test_a_two_digit_year_of_either_century_needs_the_first_year(layout):
    days = pd.to_datetime(["1931-01-25", "1965-02-01", None, "1999-12-31", "2004-02-29"])
    X = pd.DataFrame({"born": days.strftime(layout)})
    with pytest.raises(ValueError, match="two centuries.*first_year=1930"):
        TableEncoder().fit(pd.concat([X[1:], X[1:]]))
    expected = TableEncoder(scale="none").fit_transform(pd.DataFrame({"born": days}))
    assert (TableEncoder(scale="none", first_year=1930).fit_transform(X) == expected).all()
    assert (TableEncoder(scale="none").fit_transform(X[3:]) == expected[3:]).all()


def test_the_model_keeps_the_first_year(run):
    rows = {"born": ["1/20/21", "1/20/25", "1/20/65", "1/20/99"], "age": list("oomy")}
    pd.DataFrame(rows).to_csv("people.csv", index=False)
    pd.DataFrame({"born": ["1/20/24", "1/20/01"]}).to_csv("later.csv", index=False)
    assert "--first-year" in run("train people.csv", fails=True).err
    run("train people.csv --first-year 1910 -c 100 --no-validate -o model")
    assert run("predict model later.csv").csv.prediction.tolist() == ["o", "y"]


@pytest.mark.parametrize(
    "rule",
    [lambda u: u > 0.5, lambda u: u > 0.85, lambda u: u * 3 // 1, lambda u: (u > 0.3) & (u < 0.8)],
    ids=["half", "youngest", "three bands", "working age"],
)
@pytest.mark.parametrize("signal", [0, 1.5])
def test_a_birth_date_that_predicts_the_label_stays_in_any_order_of_rows(rule, signal):
    X, y = people(rule, signal)
    by_age = np.argsort(X.born.to_numpy())
    for order in (np.arange(len(y)), by_age, by_age[::-1]):
        assert "born" in TableEncoder().fit(X.iloc[order], y[order]).kinds_


def test_of_a_birth_date_and_a_timestamp_only_the_timestamp_goes():
    X, y = people(lambda u: u > 0.5)
    X["seen"] = pd.date_range("2024-03-01", periods=300, freq="10min")
    with pytest.warns(DataNote, match="seen"):
        assert list(TableEncoder().fit(X, y).kinds_) == ["mass", "born"]


@pytest.mark.parametrize("kind", [float, int])
def test_a_timestamp_is_left_out_before_a_regressor_too(kind):
    (X, _), (later, _) = recording("2024-03-01", 30), LATER
    with pytest.warns(DataNote, match='Left out.*"time"'):
        model = make_pipeline(TableEncoder(), SVR(C=1000)).fit(X, (1000 * X.a).astype(kind))
    assert model.score(later, 1000 * later.a) > 0.9


def test_a_birth_date_stays_before_a_regressor():
    X, _ = people(lambda u: u > 0.5)
    assert "born" in TableEncoder().fit(X, X.mass - X.born.dt.year / 10).kinds_


@pytest.mark.parametrize(
    ("name", "start", "step"),
    [("Date", 45352, 1 / 144), ("uptime_ms", 81_000, 20), ("t (s)", 0, 0.02), ("at", 1.7e9, 60)],
    ids=["a spreadsheet's days", "ticks", "elapsed", "Unix time"],
)
def test_a_clock_in_plain_numbers_is_left_out_though_its_first_cell_is_blank(name, start, step):
    X, y = recording("2024-03-01", 30)
    X = X.drop(columns="time").assign(**{name: ["", *map(str, start + step * np.arange(1, 360))]})
    with pytest.warns(DataNote, match="a date that makes later rows harder"):
        assert list(TableEncoder().fit(X, y).kinds_) == ["a", "b", "c"]


def test_a_measured_time_by_which_the_rows_are_sorted_and_a_swept_setting_stay():
    X, y = recording("2024-03-01", 120)
    X = X.assign(time=np.sort(np.exp(X.a)), T=np.linspace(20, 90, 360))
    assert list(TableEncoder().fit(X, y).kinds_) == ["a", "b", "c", "time", "T"]


def test_a_date_stays_as_the_only_column():
    X, y = recording("2024-03-01", 30)
    assert "time" in TableEncoder().fit(X[["time"]], y).kinds_


def test_compare_scores_as_it_does_without_the_timestamp():
    X, y = recording("2024-03-01", 120)
    with pytest.warns(DataNote, match="time"):
        scores = compare(X, y, ["unified"], C=1).scores
    pd.testing.assert_frame_equal(scores, compare(X[list("abc")], y, ["unified"], C=1).scores)


def test_train_scores_the_model_without_it_and_numeric_keeps_it(run):
    for name, (X, y) in {"week1.csv": recording("2024-03-01", 120), "week3.csv": LATER}.items():
        X.assign(state=y).to_csv(name, index=False)
    report = run("train week1.csv -o model --json").json
    assert "--numeric time" in report["notes"][0]
    assert report["accuracy"] == run("train week1.csv --ignore time --json").json["accuracy"]
    assert run("evaluate model week3.csv --json").json["accuracy"] > 0.85
    assert run("train week1.csv -o model --numeric time --json").json["features"] == 4
    assert "far from those of training" in run("predict model week3.csv").err
