from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import allsvm
from allsvm import SVC, TableEncoder, svm
from allsvm.data.readers import streams

NOISE = np.random.default_rng(0).normal(size=(600, 3))
y = np.arange(600) % 2
TABLE = pd.DataFrame(
    {"site": np.resize(["p", "q", "r"], 600), "width": NOISE[:, 0] + 8 * y, "mass": NOISE[:, 1]}
)
MOVED = [3, 250, 599]


def later(table):
    """Three rows have their mass in other units."""
    table = table.copy()
    table.loc[MOVED, "mass"] = 70.0
    table.to_csv("later.csv", index=False)
    return table


@pytest.mark.parametrize("estimator", [SVC(), SVC(kernel="linear"), svm.SVR()], ids=str)
def test_the_note_counts_all_batches_and_names_the_files_column(estimator, run, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_CELLS", 600)
    model = make_pipeline(TableEncoder(), estimator).fit(TABLE, y)
    allsvm.save(model, "model")
    is_familiar = model[-1].is_familiar(model[0].transform(later(TABLE)))
    result = run("predict model later.csv --familiarity")
    assert not is_familiar[MOVED].any()
    assert (result.csv.familiar == "yes").tolist() == is_familiar.tolist()
    assert f"{(~is_familiar).sum()} of 600 rows are unlike the training rows" in result.err
    assert 'training: "mass" in 3 rows.' in result.err


def test_abstain_declines_rows_that_the_margin_lets_through(run):
    allsvm.save(make_pipeline(TableEncoder(), SVC(kernel="linear")).fit(TABLE, y), "model")
    later(TABLE)
    assert "" not in run("predict model later.csv --threshold 0").csv.prediction[MOVED].tolist()
    result = run("predict model later.csv --abstain --threshold 0 --unknown-label ?")
    assert result.csv.prediction[MOVED].tolist() == ["?"] * 3
    assert (result.csv.prediction == "?").mean() < 0.03


@pytest.mark.parametrize("kind", svm.ESTIMATORS)
def test_abstain_declines_unfamiliar_rows_for_every_estimator(kind, run):
    model = make_pipeline(TableEncoder(), kind()).fit(TABLE, y)
    allsvm.save(model, "model")
    is_familiar = model[-1].is_familiar(model[0].transform(later(TABLE)))
    plain = run("predict model later.csv").csv.prediction
    result = run("predict model later.csv --abstain --unknown-label unsure")
    assert result.csv.prediction.tolist() == plain.where(is_familiar, "unsure").tolist()


def test_a_regressions_declined_rows_are_blank_in_a_workbook_and_left_out_of_its_error(run):
    model = make_pipeline(TableEncoder(), svm.SVR()).fit(TABLE, y)
    allsvm.save(model, "model")
    table = later(TABLE.assign(target=y))[list(TABLE)]
    is_familiar = model[-1].is_familiar(model[0].transform(table))
    result = run("predict model later.csv --abstain -o out.xlsx")
    assert f"{(~is_familiar).sum()} of them undecided" in result.err
    written = pd.read_excel("out.xlsx").prediction.reindex(table.index)
    np.testing.assert_allclose(written, np.where(is_familiar, model.predict(table), np.nan))
    report = run("evaluate model later.csv --abstain --json").json
    assert report["share_decided"] == pytest.approx(is_familiar.mean())
    assert report["mae_decided"] == pytest.approx((written - y).abs().mean())
    assert "of the rows, with MAE" in run("evaluate model later.csv --abstain").out


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize(("step", "is_named"), [(StandardScaler(), True), (PCA(), False)])
def test_a_column_is_traced_through_steps_that_do_not_mix(step, is_named, run):
    table = TABLE.assign(site=np.nan)  # The imputer drops it, so the others move.
    allsvm.save(make_pipeline(SimpleImputer(), step, SVC()).fit(table, y), "model")
    later(table)
    err = run("predict model later.csv").err
    assert "unlike the training rows" in err
    assert ('"mass" in 3 rows' in err) == ("range" in err) == is_named


def test_a_model_from_an_earlier_file_says_that_it_cannot_tell(run):
    model = Path(__file__).parents[1] / "modelfile" / "table_models" / "v1-command.allsvm"
    Path("later.csv").write_text("region,day\nEU,2024-05-01\n")
    assert "cannot tell which rows are unlike" in run("predict", model, "later.csv").err
    assert "no familiarity" in run("predict --familiarity", model, "later.csv", fails=True).err
