"""`train --regress`, and the other commands on its model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from sklearn import metrics, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import allsvm
import allsvm.svm
from allsvm.analysis.regression_scores import score_values
from allsvm.cli import main
from allsvm.cli.regression import RegressionRecipe

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(160, 3)).round(2), columns=list("abc"))
y = (5000 + 800 * (np.sin(X.a) + X.b) + 100 * RANDOM.normal(size=160)).round(1)
KNOWN, LATER = X.assign(price=y)[:120], X.assign(price=y)[120:]
FIT = "--regress --no-validate -o model"


@pytest.fixture(autouse=True)
def files(run):
    KNOWN.to_csv("known.csv", index=False)
    LATER.to_csv("later.csv", index=False)


def standardised_peer(rows, **parameters):
    model = make_pipeline(StandardScaler(), svm.SVR(tol=1e-7, **parameters))
    peer = TransformedTargetRegressor(model, transformer=StandardScaler())
    return peer.fit(rows[list("abc")], rows.price)


def scores_of(y, predicted):
    return {
        "r2": metrics.r2_score(y, predicted),
        "mae": metrics.mean_absolute_error(y, predicted),
        "rmse": metrics.root_mean_squared_error(y, predicted),
    }


def predictions(run, more=""):
    return run(f"predict model later.csv {more}").csv.prediction.astype(float)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_every_command_agrees_with_scikit_learn_on_a_standardised_target(run, kernel):
    wanted = standardised_peer(KNOWN, C=10, kernel=kernel).predict(X[120:])
    command = f"train known.csv --regress -c 10 -k {kernel} --tol 1e-7 -o model --test later.csv"
    for report in (run(command, "--json").json, run("evaluate model later.csv --json").json):
        for name, score in scores_of(LATER.price, wanted).items():
            assert report[name] == pytest.approx(score, rel=1e-3)
        guessed = np.full(40, KNOWN.price.mean())
        assert report["guessing_the_mean"] == pytest.approx(scores_of(LATER.price, guessed))
        assert report["beats_guessing"] and report["notes"] == []
    np.testing.assert_allclose(predictions(run), wanted, atol=0.1)
    np.testing.assert_allclose(allsvm.load("model").predict(LATER), wanted, atol=0.1)

    info, scale = run("info model --json").json, KNOWN.price.std(ddof=0)
    assert (info["C"], info["label"]) == (10, "price")
    assert (info["target_scale"], info["epsilon"]) == pytest.approx((scale, scale / 10))
    assert 'column "price": mean' in run("info model").out
    lines = run("evaluate model later.csv").out.splitlines()[1:]
    assert [line.split()[0] for line in lines if "guessing the mean" in line] == [
        "R2",
        "MAE",
        "RMSE",
    ]

    runtime = pytest.importorskip("onnxruntime")
    run("export model -o model.onnx")
    (values,) = runtime.InferenceSession("model.onnx").run(None, {"X": X[120:].to_numpy()})
    np.testing.assert_allclose(values, wanted, atol=0.1)


def test_each_fold_learns_its_scaling_and_its_mean_from_its_own_rows(run):
    KNOWN.assign(site=np.arange(120) // 24).to_csv("sites.csv", index=False)
    report = run("train sites.csv --regress --group site --tol 1e-7 --json").json
    predicted, guessed = [], []
    for start in range(0, 120, 24):
        others = KNOWN.drop(range(start, start + 24))
        predicted += list(standardised_peer(others).predict(X[start : start + 24]))
        guessed += [others.price.mean()] * 24
    assert report["r2"] == pytest.approx(metrics.r2_score(KNOWN.price, predicted), abs=1e-4)
    assert report["guessing_the_mean"] == pytest.approx(scores_of(KNOWN.price, guessed))


def test_the_tuned_settings_give_the_same_model_when_typed_in(run):
    said = run(f"train known.csv --tune --scoring mae {FIT}").out
    tuned = predictions(run)
    flags = said.partition("Tuned")[2].partition(",")[0]
    assert flags.split()[::2] == ["-c", "-g", "--epsilon"]
    run(f"train known.csv {FIT} {flags}")
    np.testing.assert_allclose(predictions(run), tuned, atol=5)
    assert metrics.r2_score(LATER.price, tuned) > 0.95


def test_noise_written_three_times_scores_as_noise_even_when_tuned(run):
    noise = KNOWN.assign(price=np.random.default_rng(1).normal(size=120))
    pd.concat([noise] * 3).to_csv("noise.csv", index=False)
    report = run("train noise.csv --regress --tune --c-grid 1,30 -g 3 --epsilon 0.1 --json").json
    assert report["r2"] < 0.05 and report["beats_guessing"] is False
    assert report["tuning"]["points"] == 2 and "nested" in report["validation"]["description"]
    assert "240 rows are copies" in " ".join(report["notes"])


def test_the_interval_of_r2_holds_the_truth_in_about_95_of_100_samples_of_groups():
    random, groups, n_held = np.random.default_rng(0), np.arange(300) // 5, 0
    for _ in range(300):
        signal, noise = random.normal(size=(2, 60))[:, groups]
        low, high = score_values(2 * signal + noise, 2 * signal, 0, groups)["r2_interval"]
        n_held += low < 0.8 < high
    assert 0.91 < n_held / 300 < 0.99


def test_a_score_on_the_training_rows_is_called_so(run):
    run(f"train known.csv {FIT}")
    KNOWN[::-1].to_parquet("again.parquet", index=False)
    assert "the model was trained on" in run("evaluate model again.parquet").err


@pytest.mark.parametrize(
    "leak",
    [
        y / 1.2,
        np.log(y),
        -y.where(y.index % 9 > 0),
        y.round(-2),
        y.clip(upper=6000),
        pd.to_timedelta(y.round(), "h"),
    ],
)
def test_a_copy_of_the_target_is_named(run, leak):
    KNOWN.assign(net=leak).to_csv("leaky.csv", index=False)
    said = run(f"train leaky.csv --target price {FIT}").err
    assert said.count("copy of the target") == 1 and "--ignore net" in said


def test_a_timestamp_that_only_tells_the_drift_is_left_out(run):
    random = np.random.default_rng(0)
    readings = pd.DataFrame(random.normal(size=(600, 2)), columns=list("ab"))
    readings["time"] = pd.date_range("2024-03-01", periods=600, freq="min")
    readings["level"] = readings.a + np.sin(np.arange(600) / 60)
    readings.to_csv("drift.csv", index=False)
    assert 'Left out of the features, "time"' in run(f"train drift.csv {FIT}").err


def test_a_birth_date_that_predicts_and_the_one_feature_of_a_curve_get_no_remark(run):
    born = pd.Timestamp("1980-01-01") + pd.to_timedelta((X.b * 4000).round(), "D")
    pd.DataFrame({"a": X.a, "born": born, "price": y}).to_csv("born.csv", index=False)
    pd.DataFrame({"a": X.a, "price": np.exp(X.a)}).to_csv("curve.csv", index=False)
    for name in ("born.csv", "curve.csv"):
        assert run(f"train {name} {FIT}").err == ""


def test_an_interrupted_run_resumes_but_not_with_another_epsilon(run, monkeypatch):
    command, real = "train known.csv --regress --json", RegressionRecipe.fit
    wanted = run(command).json["r2"]

    def fit(recipe, rows, step=""):
        if step == "fold3":
            raise KeyboardInterrupt
        return real(recipe, rows, step)

    with monkeypatch.context() as patch:
        patch.setattr(RegressionRecipe, "fit", fit)
        assert main(f"{command} --checkpoint state".split()) == 130
    assert "other data or" in run(f"{command} --checkpoint state --epsilon 9", fails=True).err
    assert run(f"{command} --checkpoint state").json["r2"] == pytest.approx(wanted)


def write(name, rows, spell, **more):
    rows.assign(price=rows.price.map(spell)).to_csv(name, index=False, **more)


@pytest.mark.parametrize(
    ("spell", "how", "options", "factor"),
    [
        (float, {"sep": ";", "decimal": ","}, (), 1),
        ("${:,.2f}".format, {}, (), 1),
        ("{} kg".format, {}, ("--read-as", "X kg=X"), 1),
        ("{}%".format, {}, (), 0.01),
        (lambda seconds: str(pd.Timedelta(seconds=seconds)), {}, (), 1),
        # Only the features show that these are thousands marks.
        (lambda v: f"{10 * v:,.0f}".replace(",", "."), {"sep": "\t", "decimal": ","}, (), 10),
        (lambda v: f"{10 * v:,.0f}", {}, (), 10),
    ],
    ids=["comma", "currency", "unit", "percent", "duration", "1.500", "1,500"],
)
def test_a_target_in_another_spelling_gives_the_same_scores(run, spell, how, options, factor):
    wanted = run("train known.csv --regress --test later.csv --json").json["mae"]
    write("known.csv", KNOWN, spell, **how)
    write("later.csv", LATER, spell, **how)
    run(f"train known.csv {FIT}", *options)
    found = run("evaluate model later.csv --json").json["mae"]
    assert found == pytest.approx(factor * wanted, rel=5e-3)


def test_rows_without_a_value_are_left_out_and_counted(run):
    run(f"train known.csv {FIT}")
    wanted = predictions(run)
    blanks = LATER[:6].assign(price=["", "NA", "?", "#DIV/0!", "-999.0", "unknown"])
    pd.concat([KNOWN, blanks]).to_csv("known.csv", index=False)
    said = run(f"train known.csv {FIT} --unlabelled=-999 --unlabelled unknown").err
    assert 'Left out 6 rows with no value in "price", the first at line 122' in said
    np.testing.assert_array_equal(predictions(run), wanted)
    assert run("evaluate model known.csv --json").json["rows_scored"] == 120


def test_a_target_is_read_from_a_libsvm_file_and_from_a_file_apart(run):
    wanted = run("train known.csv --regress --scale none --json").json["r2"]
    dump_svmlight_file(X[:120], y[:120], "known.svm", zero_based=False)
    X[:120].to_csv("rows.csv", index=False)
    Path("commas.txt").write_text("\n".join(map(str, y[:120])).replace(".", ","))
    assert "--decimal comma" in run("train rows.csv --labels commas.txt --regress", fails=True).err
    X[:120].to_csv("rows.csv", index=False, sep=";", decimal=",")
    y[:120].map("{:g}".format).str.replace(".", ",").to_csv("some.txt", index=False, sep=";")
    for data in (
        "known.svm",
        "rows.csv --labels some.txt",
        "rows.csv --labels commas.txt --decimal comma",
    ):
        found = run(f"train {data} --regress --scale none --json").json["r2"]
        assert found == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(
    ("price", "cause"),
    [
        (np.where(y > 5000, "dear", "cheap"), "holds words, not numbers"),
        (y.astype(str).mask(y.index == 7, "ask"), 'line 9, column "price": expected a number'),
        (y.astype(str) + " kg", "--read-as 'X kg=X'"),
        (y.mask(y.index == 7, np.inf), "infinite"),
        (pd.date_range("2024-01-01", periods=160), "holds dates"),
        (3.5, "has only the value 3.5"),
        ("", "has no values"),
    ],
    ids=["words", "a word", "units", "infinity", "dates", "one value", "blank"],
)
def test_a_target_that_cannot_be_learned_is_refused_with_its_cause(run, price, cause):
    X.assign(price=price).to_csv("odd.csv", index=False)
    assert cause in run("train odd.csv --regress --target price", fails=True).err


@pytest.mark.parametrize(
    ("price", "more", "cause"),
    [
        (y.mask(y.index % 50 == 7, -99999), "", "--unlabelled=-99999"),
        ((y > 5000).astype(int), "", "only two values"),
        (y, "--epsilon 1e5", "smaller --epsilon"),
    ],
    ids=["a code for none", "two values", "a wide tube"],
)
def test_a_regression_that_will_serve_badly_gets_a_note(run, price, more, cause):
    X.assign(price=price).to_csv("odd.csv", index=False)
    assert cause in run(f"train odd.csv {FIT} {more}").err


def test_a_classifier_on_a_measured_target_points_to_regress(run):
    many = pd.DataFrame(RANDOM.normal(size=(1200, 2)), columns=["a", "price"])
    many.to_csv("many.csv", index=False)
    for name in ("known.csv", "many.csv"):
        assert "--regress" in run(f"train {name}", fails=True).err


@pytest.mark.parametrize(
    "option",
    [
        *("--probability", "--class-weight balanced", "--machine ovo", "-A 2", "--as-classes"),
        *("--label-case keep", "--no-intercept", "--precision float64", "-c inf", "--epsilon -1"),
        *(
            "--kernel chi2",
            "--scoring accuracy --tune",
            "--scoring rand_score --tune",
            "--c-grid 0,1 --tune",
        ),
    ],
)
def test_train_refuses_an_option_that_a_regression_cannot_use_by_name(run, option):
    assert option.split()[0] in run(f"train known.csv --regress {option}", fails=True).err


def test_so_do_the_other_commands(run):
    assert "--epsilon needs --regress" in run("train known.csv --epsilon 1", fails=True).err
    run(f"train known.csv {FIT}")
    doubts = ["--threshold 0", "--min-proba 0.5"]
    for command, options in (
        ("predict", ["--proba", "--top 2", "--unknown-label x", *doubts]),
        ("evaluate", ["--confusion", *doubts]),
    ):
        for option in options:
            assert option.split()[0] in run(f"{command} model later.csv {option}", fails=True).err
    assert "no classifier" in run("plot later.csv --model model -o map.png", fails=True).err


@pytest.mark.parametrize("name", ["NuSVR", "LinearSVR", "SVC", "LinearSVC", "OneClassSVM"])
def test_the_commands_take_any_estimator_that_python_saved(run, name):
    target = y / 1000 if "SVR" in name else np.where(y > 5000, 1, -1)
    model = getattr(allsvm.svm, name)().fit(X, target)
    allsvm.save(model, "model")
    X.assign(answer=target)[120:].to_csv("later.csv", index=False)
    np.testing.assert_allclose(predictions(run), model.predict(X[120:]), rtol=1e-6)
    assert run("evaluate model later.csv --json").json["rows_scored"] == 40
    assert f"{name} machine" in run("info model").out
    pytest.importorskip("onnx")
    assert "Outputs" in run("export model -o model.onnx").out
