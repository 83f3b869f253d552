"""Without -m, `train` keeps the unified machine unless one-vs-one is clearly better."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from sklearn import svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import allsvm
from allsvm.cli import machine_choice

TRAIN = "train train.csv -k linear --json"


def sheets(n_rows, seed):
    """Eight flat classes. A plane parts any two, but no eight linear scores rank them all."""
    shapes, kind = np.random.default_rng(0).normal(size=(8, 6, 3)), np.arange(n_rows) % 8
    places = np.random.default_rng(seed).normal([0, 0, 1], [2, 2, 0], (n_rows, 3))
    table = pd.DataFrame(np.einsum("ijk,ik->ij", shapes[kind], places)).add_prefix("x")
    return table.assign(kind=np.array(list("abcdefgh"))[kind])


ROWS, LATER = sheets(240, 1).sort_values("kind"), sheets(400, 2)


@pytest.fixture(autouse=True)
def files(run):
    ROWS.to_csv("train.csv", index=False)
    LATER.to_csv("test.csv", index=False)


@pytest.mark.parametrize("more", ["", "--loss squared_hinge", "--max-time 60"])
def test_one_vs_one_is_taken_where_it_is_far_better(run, more):
    report = run(f"{TRAIN} --test test.csv {more}").json
    peer = make_pipeline(StandardScaler(), svm.SVC(kernel="linear")).fit(
        ROWS.iloc[:, :6], ROWS.kind
    )
    assert report["machine"] == report["machine_choice"]["machine"] == "ovo"
    assert report["accuracy"] > peer.score(LATER.iloc[:, :6], LATER.kind) - 0.02
    told = run(f"{TRAIN} --test test.csv -m unified {more}").json
    assert told["machine_choice"] is None and told["accuracy"] < report["accuracy"] - 0.1


def test_the_terminal_says_which_and_why(run):
    scores = run(f"{TRAIN} --no-validate").json["machine_choice"]["scores"]
    said = run("train train.csv -k linear --no-validate").out
    assert "one-vs-one (-m ovo), as it was clearly better" in said
    assert f"accuracy {scores['ovo']:.1%} against {scores['unified']:.1%}" in said


@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss"])
def test_a_search_tunes_the_machine_that_its_score_prefers(run, scoring):
    report = run(f"{TRAIN} --no-validate --tune --c-grid 1,4 --scoring {scoring}").json
    assert report["machine"] == "ovo"
    assert report["machine_choice"]["scoring"] == report["tuning"]["scoring"] == scoring


def test_luck_seldom_passes_for_a_clear_lead():
    def choice(seed):
        X, y = np.random.default_rng(seed).normal(size=(90, 4)), np.arange(90) % 3
        return machine_choice.choose_machine(allsvm.SVC(kernel="linear"), X, y, None, "accuracy")

    choices = [choice(seed) for seed in range(40)]
    assert sum(c["scores"]["ovo"] > c["scores"]["unified"] for c in choices) > 4
    assert sum(c["machine"] == "ovo" for c in choices) <= 4


def test_a_lead_that_is_sure_but_tiny_is_not_worth_the_change():
    # Only one-vs-one gets the sheets right, and they are few beside one easy class.
    X = np.vstack([ROWS.iloc[:, :6], np.random.default_rng(0).normal(30, 1, (60_000, 6))])
    y = np.append(ROWS.kind, ["easy"] * 60_000)
    choice = machine_choice.choose_machine(allsvm.SVC(kernel="linear"), X, y, None, "accuracy")
    assert choice["scores"]["ovo"] > choice["scores"]["unified"] and choice["machine"] == "unified"


def test_no_scored_row_has_a_part_in_the_choice(run, monkeypatch):
    real, sizes = machine_choice.try_rival, []

    def spy(svc, rival, X, *more):
        sizes.append(len(X))
        return real(svc, rival, X, *more)

    monkeypatch.setattr(machine_choice, "try_rival", spy)
    assert run(TRAIN).json["rows_scored"] == 240
    assert sizes == [240] + [192] * 5


@pytest.mark.parametrize(("noise", "more"), [(0.01, "--group subject"), (0, "--ignore subject")])
def test_the_trial_parts_no_group_and_no_copies(run, noise, more):
    # Each subject has its own spot and a random class, which only a leak could predict.
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    table = pd.DataFrame(rng.normal(size=(60, 6))[subject] + noise * rng.normal(size=(300, 6)))
    table.add_prefix("x").assign(subject=subject, kind=subject % 3).to_csv("train.csv", index=False)
    choice = run(f"train train.csv -g 1 --json --no-validate {more}").json["machine_choice"]
    assert max(choice["scores"].values()) < 0.6


def test_class_weights_count_in_the_trial(run):
    weights = ",".join(f"{label}=1e-6" for label in "bcdefgh")
    choice = run(f"{TRAIN} --no-validate --class-weight {weights}").json["machine_choice"]
    assert choice["scoring"] == "weighted_accuracy" and choice["scores"]["unified"] > 0.99


def test_options_of_the_unified_machine_leave_no_choice(run):
    report = run(f"{TRAIN} --no-validate -D 2").json
    assert report["machine"].startswith("Unified") and "-D" in report["machine_choice"]["reason"]


@pytest.mark.parametrize(
    ("backend", "n_classes", "reason"),
    [("torch", 8, "--backend torch"), ("cpu", 2, "two classes"), ("cpu", 120, "100 classes")],
)
def test_there_is_no_trial_where_one_vs_one_is_out_of_the_question(backend, n_classes, reason):
    svc, y = allsvm.SVC(backend=backend), np.arange(240) % n_classes
    choice = machine_choice.choose_machine(svc, ROWS.iloc[:, :6], y, None, "accuracy")
    assert (choice["machine"], choice["scores"]) == ("unified", None) and reason in choice["reason"]


def test_a_resumed_run_that_chooses_otherwise_keeps_the_old_fit_and_goes_on(run):
    command = f"{TRAIN} --no-validate --checkpoint state"
    assert run(command, "--max-time", 1e-9).json["machine"] == "unified"
    assert run(command).json["machine"] == "ovo"
    assert sorted(path.name for path in Path().glob("state*")) == ["state", "state.unified"]
    assert run(command).json["notes"] == []
    assert "other settings" in run(command, "-c", 2, fails=True).err
