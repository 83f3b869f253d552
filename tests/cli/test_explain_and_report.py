"""`allsvm explain`, and the page of `train --report`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from command_line import run_fixture  # noqa: F401
from PIL import Image
from sklearn.datasets import dump_svmlight_file

import allsvm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
SCRIPT = "<script>1</script>"
TABLE = pd.DataFrame(X, columns=["a", SCRIPT, "c", "d"]).assign(
    site=RNG.choice(["north", "south"], 300), kind=np.where(X[:, 1] * X[:, 2] > 0, "<i>", "unlike")
)


@pytest.fixture(autouse=True)
def _files(tmp_path):
    TABLE[:200].to_csv(tmp_path / "known.csv", index=False)
    TABLE[200:].to_csv(tmp_path / "later.csv", index=False)


def page_of(path):
    return BeautifulSoup(Path(path).read_text(encoding="utf-8"), "html.parser")


def test_explain_gives_each_original_column_a_number_and_draws_them(run):
    run("train known.csv -c 10 --no-validate -o m")
    report = run("explain m later.csv --json --rows 1,100 -o why.png").json
    assert report["importance"].keys() == report["spread"].keys() == set(TABLE) - {"kind"}
    assert set(list(report["importance"])[:2]) == {SCRIPT, "c"}
    assert report["score"] == run("evaluate m later.csv --json").json["accuracy"]
    predicted = run("predict m later.csv").csv.iloc[[0, 99], 0]
    assert [row["prediction"] for row in report["rows"]] == list(predicted)
    for vector in report["rows"][0]["support_vectors"]:
        assert TABLE.kind[vector["training_row"] - 1] == vector["label"]
    assert Image.open("why.png").format == "PNG"
    assert "trained on" in run("explain m known.csv").err


def test_rows_need_no_label_and_are_counted_as_predict_counts_them(run):
    run("train known.csv -c 10 --no-validate -o m")
    later = TABLE[200:].reset_index(drop=True)
    later.drop(columns="kind").to_csv("bare.csv", index=False)
    later.assign(kind=later.kind.mask(later.index < 5)).to_csv("partly.csv", index=False)
    bare, partly = (
        run(f"explain m {name}.csv --rows 2 --json").json for name in ("bare", "partly")
    )
    assert bare["rows"] == partly["rows"]
    assert (bare["has_labels"], bare["score"], partly["rows_scored"]) == (False, 1, 95)
    assert f"c = {later.c[1]:.6g}" in run("explain m bare.csv --rows 2").out


def test_a_model_saved_from_python_is_explained_on_a_libsvm_file(run):
    y = (X[:, 2] > 0).astype(int)
    allsvm.save(allsvm.svm.LinearSVC().fit(X, y), "m")
    dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    report = run("explain m rows.svm --rows 3 --json").json
    assert next(iter(report["importance"])) == "3" and report["score"] > 0.95
    assert next(iter(report["rows"][0]["columns"])) == "3"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("explain m later.csv --rows 0", "from 1"),
        ("explain m later.csv --rows 101", "has 100 rows"),
        ("explain m later.csv -o why.txt", ".png"),
        ("explain m later.csv --target absent", "absent"),
        ("train known.csv --report known.csv", "overwrite"),
        ("train known.csv --report r.html --no-validate", "held-out"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(run, words, cause):
    run("train known.csv --no-validate -o m")
    assert cause in run(words, fails=True).err


@pytest.mark.parametrize("options", ["", "--probability", "--probability --test later.csv"])
def test_the_page_has_the_held_out_figures_and_needs_no_other_file(run, options):
    report = run(f"train known.csv -c 10 --report r.html --json {options}").json
    page = page_of("r.html")
    assert f"{report['accuracy']:.1%}" in page.select_one(".verdict strong").text
    counts = [int(cell.text or 0) for cell in page.select(".matrix td:not(.recall)")]
    assert counts == list(np.ravel(report["confusion_matrix"]["counts"]))
    bands = [row.select("td") for row in page.select(".figures > tr")]
    right = sum(int(rows.text) * float(share.text[:-1]) / 100 for _, rows, share, _ in bands)
    assert right == pytest.approx(report["accuracy"] * report["rows_scored"], abs=0.2)
    assert {name.text for name in page.select(".bars bdi")[:2]} == {SCRIPT, "c"}
    assert page.script is None and page.i is None
    assert {tag.get("src", tag.get("href"))[:5] for tag in page.select("[src], [href]")} == {
        "data:"
    }


def test_a_model_that_only_memorised_noise_gets_no_importance_and_a_warning(run):
    TABLE.assign(kind=RNG.permutation(TABLE.kind)).to_csv("noise.csv", index=False)
    run("train noise.csv -c 1000 -g 3 --report r.html")
    page = page_of("r.html")
    assert "Do not rely" in page.select_one(".caveats").text
    assert max(float(cell.text.split()[0]) for cell in page.select(".bars td:last-child")) < 8


def test_a_regressions_page_names_a_column_that_gives_the_answer_away(run):
    TABLE.assign(kind=1000 * TABLE.d + X[:, 0]).to_csv("values.csv", index=False)
    report = run("train values.csv --regress -k linear --report r.html --json").json
    page = page_of("r.html")
    assert f"{report['mae']:.4g}" in page.select_one(".verdict strong").text
    assert '"d" nearly gives the answer' in page.select_one(".caveats").text


@pytest.mark.parametrize("label", ["kind", "d --regress"])
def test_a_label_column_that_is_all_blank_is_taken_for_none(label, run):
    run(f"train known.csv --no-validate -o m --target {label}")
    TABLE[200:].assign(**{label.split()[0]: ""}).to_csv("blank.csv", index=False)
    assert run("explain m blank.csv --json").json["has_labels"] is False


@pytest.mark.parametrize("more", ["", "--regress"])
def test_a_support_vector_is_numbered_as_in_a_training_file_with_unlabelled_rows(run, more):
    Path("train.csv").write_text("x,grade\n5,?\n0,1\n6,\n7,?\n1,2\n")
    run(f"train train.csv -o model --no-validate {more}")
    (row,) = run("explain model train.csv --rows 2 --json").json["rows"]
    assert {vector["training_row"] for vector in row["support_vectors"]} == {2, 5}
