"""The files in table_models/ were saved by 0.4.1, which also gave these scores. It read the
category NA as missing, a duration as its ticks, a Polars date as a number and the year 45 as 2045.
Never rewrite them."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from numpy.testing import assert_allclose
from sklearn.base import clone

import allsvm

FOLDER = Path(__file__).with_name("table_models")
LATER = pd.DataFrame(
    {
        "region": ["NA", "", "EU", "N/A"],
        "wait": np.array([600, 4200, 1800, 5400], "m8[s]"),
        "shift": np.array([3600, 7200, 10800, 3600], "m8[s]"),
        "day": np.array(["2024-02-01", "2024-05-01", "NaT", "2024-09-01"], "M8[us]"),
    }
)


@pytest.fixture(params=["as saved", "saved again"])
def path_of(request, tmp_path):
    def path_of(name):
        if request.param == "as saved":
            return FOLDER / name
        allsvm.save(allsvm.load(FOLDER / name), tmp_path / name)
        return tmp_path / name

    return path_of


@pytest.mark.filterwarnings("error")
def test_a_version_1_model_reads_na_durations_and_dates_as_it_did(path_of):
    scores = allsvm.load(path_of("v1-pandas.allsvm")).decision_function(LATER)
    assert_allclose(scores, [2.1080526, -1.4030434, 1.1423288, -1.1515994], atol=1e-5)


def test_a_version_1_model_reads_a_polars_frame_as_it_did(path_of):
    polars = pytest.importorskip("polars")
    days = [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 9, 1)]
    later = polars.DataFrame({"x": [0.5, -1.0], "day": days})
    scores = allsvm.load(path_of("v1-polars.allsvm")).decision_function(later)
    assert_allclose(scores, [-0.3927427, -0.8256450], atol=1e-5)


def test_a_version_1_model_reads_a_file_as_it_did_and_keeps_its_question_mark(path_of, run):
    rows = "NA,2024-02-01,b\n,2024-02-01,b\nnull,2024-09-01,?\nEU,2024-05-01,a\n"
    Path("later.csv").write_text("region,day,kind\n" + rows)
    model = path_of("v1-command.allsvm")
    found = run("predict --top 1", model, "later.csv").csv
    assert found.prediction.tolist() == list("bb?a")
    scores = found.top_1_score.astype(float)
    assert_allclose(scores, [1.3436118, 1.3436118, 1.2550837, 0.68530096], atol=1e-5)
    assert "4 rows of later.csv" in run("evaluate", model, "later.csv").out


def test_a_version_1_encoder_that_is_fitted_again_has_todays_meanings():
    encoder = clone(allsvm.load(FOLDER / "v1-pandas.allsvm")[0]).fit(LATER)
    assert encoder.kinds_["wait"] == "duration"
    assert encoder.categories_["region"] == ["", "EU", "N/A", "NA"]


def test_a_version_1_model_takes_a_two_digit_year_in_the_century_that_it_did(path_of, run):
    Path("later.csv").write_text("z,d2\n0.01,13/01/45\n0.01,15/03/69\n0.01,17/05/30\n")
    found = run("predict --proba", path_of("v1-years.allsvm"), "later.csv").csv
    assert_allclose(found.probability_a.astype(float), [0.998405, 0.000891, 0.997421], atol=1e-4)
