"""Scores that would mislead are mended, or said to be what they are."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import VEHICLE, run_fixture  # noqa: F401
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

import allsvm
from allsvm.analysis.scores import score_predictions
from allsvm.cli import fitting
from allsvm.errors import DataNote

RANDOM = np.random.default_rng(0)
NOISE = pd.DataFrame(RANDOM.normal(size=(100, 10))).add_prefix("x")
WORDS = [" ".join(f"w{n}" for n in RANDOM.integers(300, size=8)) for _ in range(100)]
KINDS = np.array(["no", "yes"])[np.arange(100) % 2]
CARS = pd.read_csv(VEHICLE).head(400)


@pytest.mark.parametrize(
    ("table", "times", "more"),
    [
        (NOISE, 3, ""),
        (NOISE, 10, "--tune --c-grid 1,30 -g 0.3"),
        (pd.DataFrame({"review": WORDS}), 2, "--text review"),
    ],
    ids=["numbers", "tuned", "text"],
)
def test_noise_written_several_times_scores_as_noise(run, table, times, more):
    copied = pd.concat([table.assign(kind=KINDS)] * times, ignore_index=True)
    copied.to_csv("train.csv", index_label="id")
    report = run(f"train train.csv --json {more}").json
    low, high = report["accuracy_interval"]
    assert low < 0.5 and high - low > 0.15  # as wide as for 100 rows
    assert report["beats_guessing"] is False
    assert sum(f"{100 * (times - 1)} rows are copies" in note for note in report["notes"]) == 1


def test_so_does_it_in_a_libsvm_file_and_in_compare(run):
    dump_svmlight_file(np.tile(NOISE, (3, 1)), np.arange(300) % 2, "train.svm")
    assert run("train train.svm --json").json["accuracy"] < 0.65
    pd.concat([NOISE.assign(kind=KINDS)] * 3).to_csv("train.csv", index=False)
    for name in ("train.svm", "train.csv"):
        report = run(f"compare {name} -m unified -c 10 --json").json
        assert report["machines"][0]["score"] < 0.65
        assert "200 rows are copies" in " ".join(report["notes"])


def test_texts_that_differ_only_in_case_and_punctuation_are_copies(run):
    reviews = WORDS + [f"{text.upper()}!" for text in WORDS]
    pd.DataFrame({"review": reviews, "kind": np.tile(KINDS, 2)}).to_csv("train.csv", index=False)
    assert "100 rows are copies" in run("train train.csv --text review").err


def write_xor(name, seed):
    first, second = np.random.default_rng(seed).integers(2, size=(2, 200))
    columns = {"a": KINDS[first], "b": KINDS[second], "odd": KINDS[first ^ second]}
    pd.DataFrame(columns).to_csv(name, index=False)


def test_an_xor_of_two_answers_scores_in_full_with_no_remark_even_on_a_second_sample(run):
    write_xor("train.csv", 0)
    write_xor("test.csv", 1)
    for command in ("train train.csv -o model", "evaluate model test.csv"):
        report = run(f"{command} --json").json
        assert (report["accuracy"], report["notes"]) == (1, [])


CODES = pd.factorize(CARS["class"])[0]


@pytest.mark.parametrize(
    "leak",
    [
        CODES,
        7.5 - 0.3 * CODES,
        CODES + 0.01 * RANDOM.normal(size=400),
        np.where(np.arange(400) % 10 == 0, np.nan, CODES),
        np.where(np.arange(400) == 7, 9, CODES),
        np.array(list("pqrs"))[CODES],
        CARS["class"],
    ],
    ids=["codes", "rescaled", "with noise", "with blanks", "with a slip", "renamed", "itself"],
)
def test_a_copy_of_the_label_is_named(run, leak):
    CARS.assign(outcome=leak).to_csv("train.csv", index=False)
    said = run("train train.csv --target class --no-validate").err
    assert said.count("copy of the label") == 1 and "--ignore outcome" in said


def test_so_it_is_by_compare_and_in_a_libsvm_file(run):
    rows = np.column_stack([CARS.iloc[:, :2], CODES])
    dump_svmlight_file(rows, CODES, "train.svm", zero_based=False)
    for command in ("train train.svm --no-validate", "compare train.svm -m unified -c 1"):
        assert "Feature 3 is a copy of the label" in run(command).err


def test_and_in_a_polars_frame():
    X = pytest.importorskip("polars").from_pandas(CARS.iloc[:, :2].assign(outcome=CODES))
    with pytest.warns(DataNote, match='"outcome" is a copy of the label'):
        allsvm.compare(X, CODES, ["unified"], C=1)


def test_a_real_table_gets_no_remark_and_shuffled_labels_are_no_better_than_guessing(run):
    CARS.to_csv("train.csv", index=False)
    assert run("train train.csv -o model").err == ""
    CARS.assign(**{"class": np.random.default_rng(1).permutation(CARS["class"])}).to_csv(
        "test.csv", index=False
    )
    for command in ("train test.csv", "evaluate model test.csv", "explain model test.csv"):
        assert "no better than guessing" in run(command).err


def test_finding_a_rare_class_beats_guessing_and_ignoring_it_does_not():
    y = np.repeat(["ill", "well"], [20, 980])
    wary = np.repeat(["ill", "well"], [120, 880])
    assert score_predictions(y, wary)["beats_guessing"]
    with pytest.warns(match="no better than guessing"):
        assert not score_predictions(y, np.repeat("well", 1000))["beats_guessing"]


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_score_on_the_training_rows_is_called_so_in_any_order_or_format(run, kernel):
    training = CARS.head(300)
    training.to_csv("train.csv", index=False)
    run(f"train train.csv -o model --no-validate -k {kernel}")
    training[::-1].to_parquet("again.parquet", index=False)
    for name in ("train.csv", "again.parquet"):
        assert "holds the rows that the model was trained on" in run(f"evaluate model {name}").err
    assert "trained on" in run("train train.csv --test again.parquet").err
    for rows, is_known in ((CARS.head(100), True), (CARS, True), (CARS.tail(100), False)):
        rows.to_csv("test.csv", index=False)
        assert ("Most rows" in run("evaluate model test.csv").err) == is_known


def test_so_is_a_score_on_copies_of_the_training_rows(run):
    copied = pd.concat([NOISE.assign(kind=KINDS)] * 3).sample(frac=1, random_state=0)
    copied[:240].to_csv("train.csv", index=False)
    copied[240:].to_csv("test.csv", index=False)
    assert "Most rows of test.csv" in run("train train.csv --test test.csv").err


@pytest.mark.parametrize("more", ["", "-k linear"])
def test_a_test_file_that_repeats_some_training_rows_has_them_counted(run, more):
    CARS[:300].to_csv("train.csv", index=False)
    CARS[280:].to_csv("test.csv", index=False)
    said = run(f"train train.csv --test test.csv -m unified {more}").err
    assert "Of the 120 rows of test.csv, the model was trained on 20 " in said


def test_a_model_saved_from_python_knows_its_support_vectors_among_the_scored_rows(run):
    model = make_pipeline(allsvm.TableEncoder(), allsvm.SVC())
    allsvm.save(model.fit(CARS.iloc[:300, :-1], CARS["class"][:300]), "model")
    CARS[:40].to_csv("known.csv", index=False)
    CARS[300:].to_csv("new.csv", index=False)
    assert f"trained on {sum(model[-1].support_ < 40)} or" in run("evaluate model known.csv").err
    assert run("evaluate model new.csv").err == ""


def test_a_linear_model_of_text_is_said_to_hold_its_words(run):
    Path("notes.csv").write_text("note,kind\nann has flu,ill\nbob is well,fit\n")
    saved = run("train notes.csv --text note --no-validate -o model").out
    assert b"ann has" in Path("model").read_bytes()
    for said in (saved, run("info model").out):
        assert "pairs of words" in " ".join(said.split()) and "no training" not in said


def test_train_says_how_many_training_rows_a_kernel_models_file_holds(run):
    CARS.head(100).to_csv("train.csv", index=False)
    said = run("train train.csv -o model --no-validate").out
    assert f"model, which holds {len(allsvm.load('model')[-1].support_vectors_)} training" in said
    assert "training row" not in run("train train.csv -o model --no-validate -k linear").out


def test_a_model_that_predicts_by_its_probabilities_is_scored_by_them(run):
    ill = np.arange(1200) % 12 == 0
    readings = np.random.default_rng(0).normal(size=(1200, 5)) + 2 * ill[:, None]
    pd.DataFrame(readings).add_prefix("x").assign(ill=ill).to_csv("train.csv", index=False)
    plain, calibrated = (
        run(f"train train.csv -c 0.003 --json {more}").json for more in ("", "--probability")
    )
    assert plain["balanced_accuracy"] == 0.5 and calibrated["balanced_accuracy"] > 0.9


def test_a_full_disk_under_the_finished_steps_does_not_lose_the_run(run, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(fitting, "atomic_write", full)
    CARS.head(100).to_csv("train.csv", index=False)
    done = run("train train.csv --checkpoint state --json")
    assert done.json["accuracy"] > 0.4 and "No space left" in done.err
    assert not Path("state.steps").exists()
