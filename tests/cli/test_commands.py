import gzip
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import VEHICLE, run_fixture  # noqa: F401
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.preprocessing import StandardScaler

import allsvm
from allsvm.analysis.scores import accuracy_interval
from allsvm.cli import fitting, main

CARS = pd.read_csv(VEHICLE)
TRAIN, TEST = CARS.head(150), CARS.tail(100)


@pytest.fixture(autouse=True)
def files(run):
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)


def reference(**parameters):
    """The same fit in Python, and the test rows scaled for it."""
    scaler = StandardScaler().fit(TRAIN.iloc[:, :-1])
    svc = allsvm.SVC(**parameters).fit(scaler.transform(TRAIN.iloc[:, :-1]), TRAIN["class"])
    return svc, scaler.transform(TEST.iloc[:, :-1])


def test_help_loads_neither_numba_nor_scikit_learn():
    script = (
        "import sys; from allsvm.cli import main; main(['--help']); main(['train', '--help']);"
        "sys.exit(' '.join({'numba', 'sklearn', 'pandas'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "evaluate" in done.stdout


def test_the_saved_model_is_fitted_on_all_rows_with_the_given_settings(run):
    out = run("train train.csv -o model -c 10 -g 0.05 -A 0.5 -B 1 -D 2 --class-weight van=3").out
    assert "5-fold cross-validation" in out and "converged" in out
    machine = allsvm.machines.Unified(0.5, 1, 2)
    svc, X = reference(C=10, gamma=0.05, machine=machine, class_weight={"van": 3})
    assert_allclose(
        allsvm.load("model").decision_function(TEST), svc.decision_function(X), atol=0.01
    )
    assert run("predict model test.csv").csv.prediction.tolist() == svc.predict(X).tolist()


@pytest.mark.parametrize("machine", allsvm.machines.NAMES)
def test_every_machine_runs_from_the_command_line(run, machine):
    order = "--order van,bus,saab,opel" * (machine == "ordinal")
    command = f"train train.csv --machine {machine} {order} -c 10 --test test.csv -o model --json"
    report = run(command).json
    assert report["machine"] == machine
    assert report["accuracy"] > 0.5
    assert run("evaluate model test.csv --json").json["accuracy"] == report["accuracy"]


def test_evaluate_agrees_with_scikit_learns_metrics(run):
    run("train train.csv -o model --no-validate")
    y, predicted = TEST["class"], run("predict model test.csv").csv.prediction
    report = run("evaluate model test.csv --json").json
    assert report["accuracy"] == metrics.accuracy_score(y, predicted)
    assert_allclose(report["balanced_accuracy"], metrics.balanced_accuracy_score(y, predicted))
    assert report["confusion_matrix"]["counts"] == metrics.confusion_matrix(y, predicted).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(y, predicted)
    assert_allclose([row["precision"] for row in report["per_class"].values()], precision)
    assert_allclose([row["recall"] for row in report["per_class"].values()], recall)
    wilson = binomtest(round(100 * report["accuracy"]), 100).proportion_ci(method="wilson")
    assert_allclose(report["accuracy_interval"], wilson)


def test_the_interval_of_a_perfect_score_reaches_it():
    assert {accuracy_interval(np.ones(n, bool))[1] for n in range(1, 500)} == {1}


def test_rows_that_err_together_widen_the_interval():
    right, groups = np.repeat([True] * 7 + [False] * 3, 50), np.repeat(np.arange(10), 50)
    low, high = accuracy_interval(right, groups)
    ten_trials = binomtest(7, 10).proportion_ci(method="wilson")
    assert low <= ten_trials.low and high >= ten_trials.high


def test_abstaining_leaves_undecided_rows_blank_or_marked_and_in_place(run):
    run("train train.csv -o model --no-validate")
    svc, X = reference()
    decided, predicted = svc.is_decided(X), svc.predict(X)
    assert 0 < decided.mean() < 1
    for option, mark in (("", ""), ("--unknown-label ?", "?")):
        found = run(f"predict model test.csv --abstain {option}").csv.prediction
        assert found.tolist() == np.where(decided, predicted, mark).tolist()
    report = run("evaluate model test.csv --abstain --json").json
    assert report["share_decided"] == decided.mean()
    assert report["accuracy_decided"] == (predicted == TEST["class"])[decided].mean()


def test_probabilities_the_top_classes_and_a_kept_id_are_written(run):
    run("train train.csv -o model --no-validate --probability")
    TEST.assign(ID=[f"{i:03}" for i in range(100)]).to_csv("test.csv", index=False)
    found = run("predict model test.csv --proba --top 2 --min-proba 0.6 --keep id").csv
    model = allsvm.load("model")
    expected = model.predict_proba(TEST)
    assert found.ID[7] == "007"
    assert_allclose(found.filter(regex="^probability_").astype(float), expected, rtol=1e-6)
    assert found.top_2.tolist() == model.classes_[expected.argsort()[:, -2]].tolist()
    sure = expected.max(axis=1) >= 0.6
    assert found.prediction.tolist() == np.where(sure, model.predict(TEST), "").tolist()


def test_standard_input_and_compressed_output_give_the_same_predictions(run, monkeypatch):
    run("train train.csv -o model --no-validate")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("test.csv").read_bytes())))
    run("predict model - -o out.csv.gz")
    written = gzip.decompress(Path("out.csv.gz").read_bytes()).decode()
    assert written == run("predict model test.csv").out


def test_a_failed_prediction_leaves_the_earlier_output(run):
    run("train train.csv -o model --no-validate")
    Path("out.csv").write_text("earlier")
    Path("test.csv").write_text(TEST.to_csv(index=False) + "1,2\n")
    assert "line 102" in run("predict model test.csv -o out.csv", fails=True).err
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize("as_given", [pd.DataFrame, np.asarray])
def test_a_model_saved_from_python_serves_the_command_line(run, as_given):
    codes = {name: at for at, name in enumerate(TRAIN["class"].unique())}
    svc = allsvm.SVC().fit(as_given(TRAIN.iloc[:, :-1]), TRAIN["class"].map(codes))
    allsvm.save(svc, "model")
    y = TEST["class"].map(codes)
    TEST.assign(**{"class": y}).to_csv("test.csv", index=False)
    expected = svc.score(as_given(TEST.iloc[:, :-1]), y)
    assert run("evaluate model test.csv --json").json["accuracy"] == expected
    assert "18" in run("info model").out


def test_text_gets_a_linear_kernel_and_its_words_are_learned(run):
    lines = [f"{word} number {i},{word[0]}" for i in range(15) for word in ("apple", "berry")]
    Path("train.csv").write_text("\n".join(["review,kind", *lines]))
    assert "--text review" in run("train train.csv", fails=True).err
    report = run("train train.csv --text review --json").json
    assert (report["kernel"], report["accuracy"]) == ("linear", 1)


@pytest.mark.parametrize("more", ["", "--tune --c-grid 1,10 --gamma-grid 1 --probability"])
def test_a_group_is_never_split_and_is_no_feature(run, more):
    # Each subject has its own spot and a random class, which only a leak could predict.
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(40), 5)
    table = pd.DataFrame(rng.normal(size=(40, 6))[subject], columns=list("uvwxyz"))
    table += 0.01 * rng.normal(size=table.shape)
    table.assign(kind=subject % 2, subject=subject).to_csv("train.csv", index=False)
    assert run("train train.csv --ignore subject -g 1 --json").json["accuracy"] > 0.95
    report = run(f"train train.csv --group subject --json {more or '-g 1'}").json
    assert report["features"] == 6
    assert report["accuracy"] < 0.7


def test_tuning_is_scored_on_rows_that_neither_search_nor_encoder_saw(run, monkeypatch):
    def sizes_given_to(owner, method):
        real, sizes = getattr(owner, method), []

        def spy(self, X, *arguments, **more):
            sizes.append(len(X))
            return real(self, X, *arguments, **more)

        monkeypatch.setattr(owner, method, spy)
        return sizes

    encoded = sizes_given_to(allsvm.TableEncoder, "fit_transform")
    searched = sizes_given_to(allsvm.TunedSVC, "fit")
    report = run("train train.csv --tune --c-grid 0.001,30 -g 0.03 --json").json
    assert encoded == searched == [150] + [120] * 5
    assert (report["C"], report["gamma"]) == (30, 0.03)
    assert "nested" in report["validation"]["description"]


def test_a_large_file_is_scored_on_a_hold_out_and_a_flag_skips_that(run, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_ROWS_FOR_FOLDS", 100)
    report = run("train train.csv --json").json
    assert (report["validation"]["method"], report["rows_scored"]) == ("hold-out", 30)
    assert run("train train.csv --json --no-validate").json["accuracy"] is None


def test_an_interrupted_run_resumes_without_redoing_its_finished_steps(run, monkeypatch):
    command = "train train.csv --tune --c-grid 1,30 -g 0.03 --json"
    expected = run(command).json["confusion_matrix"]
    real, searches = fitting.Recipe._search, []

    def search(*arguments):
        searches.append(len(arguments[2]))
        if len(searches) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(fitting.Recipe, "_search", search)
    assert main([*command.split(), "--checkpoint", "state"]) == 130
    other = run(command, "--checkpoint", "state", "--kernel", "poly", fails=True)
    assert "other data or settings" in other.err
    assert run(command, "--checkpoint", "state").json["confusion_matrix"] == expected
    assert searches == [150] + [120] * 6
    assert [path.name for path in Path().glob("state*")] == ["state"]


def interrupt_in_the_last_fold(command, monkeypatch):
    real = fitting.Recipe.fit

    def fit(recipe, rows, step=""):
        if step == "fold5":
            raise KeyboardInterrupt
        return real(recipe, rows, step)

    with monkeypatch.context() as patch:
        patch.setattr(fitting.Recipe, "fit", fit)
        assert main(command.split()) == 130


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "--probability"), ("--categorical note", "--text note"), ("", "--seed 1")],
)
def test_finished_folds_are_refused_under_other_settings(run, monkeypatch, before, after):
    TRAIN.assign(note=["red one", "blue one"] * 75).to_csv("train.csv", index=False)
    command = "train train.csv --target class --kernel rbf --checkpoint state"
    interrupt_in_the_last_fold(f"{command} {before}", monkeypatch)
    Path("state").unlink()  # The solver's file has a check of its own.
    assert "other data or settings" in run(f"{command} {after}", fails=True).err


def test_folds_that_a_budget_cut_short_are_redone_without_it(run, monkeypatch):
    command = "train train.csv -c 100 --json"
    expected = run(command).json["accuracy"]
    assert run(command, "--max-time", 1e-9).json["accuracy"] < expected - 0.1
    interrupt_in_the_last_fold(f"{command} --checkpoint state --max-time 1e-9", monkeypatch)
    assert run(command, "--checkpoint", "state", "-j", 1).json["accuracy"] == expected


def test_an_approximate_kernel_is_called_so(run):
    run("train train.csv --n-components 40 -o model --no-validate")
    assert "for the approximate kernel" in run("info model").out


def test_a_model_fitted_on_a_scheduler_predicts_without_it(run):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "dashboard_address": None, "protocol": "inproc://"}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        run("train train.csv -o model --no-validate --scheduler", cluster.scheduler_address)
    assert run("info model --json").json["parameters"]["backend"] == "dask"
    svc, X = reference()
    assert run("predict model test.csv").csv.prediction.tolist() == svc.predict(X).tolist()


def test_folds_are_shuffled_by_the_seed_so_that_a_sorted_file_is_scored_fairly(run):
    TRAIN.sort_values("class").to_csv("train.csv", index=False)
    first, again, other = (run(f"train train.csv --json --seed {n}").json for n in (0, 0, 1))
    assert first["confusion_matrix"] == again["confusion_matrix"] != other["confusion_matrix"]
    assert first["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv", "Cannot read absent.csv"),
        ("train train.csv --target colour", 'no column "colour"'),
        ("train train.csv --machine best", "Unknown machine"),
        ("train train.csv --machine ovo -A 1", "unified"),
        ("train train.csv -g wide", "--gamma takes"),
        ("train train.csv -c -1", "C"),
        ("train train.csv --scoring f1_macro", "need --tune"),
        ("train train.csv --class-weight car=2", '"car" is none of'),
        ("train train.csv --colour", "No such option"),
        ("train train.csv -o ./train.csv", "would overwrite"),
        ("train train.csv --test ./train.csv", "names the training file"),
        ("train train.csv -o absent/model", "folder is missing"),
        ("predict model test.csv -o test.csv", "would overwrite"),
        ("predict model test.csv --proba", "--probability"),
        ("predict model test.csv --abstain --unknown-label van", "one of the model's classes"),
        ("predict test.csv model", "test.csv"),
    ],
)
def test_a_mistake_gets_one_clear_line_and_loses_nothing(run, command, message):
    if command.startswith("predict"):
        run("train train.csv -o model --no-validate")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (line,) = run(command, fails=True).err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
