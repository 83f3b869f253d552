from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from command_line import run_fixture  # noqa: F401
from PIL import Image
from reference import blobs
from sklearn.datasets import dump_svmlight_file

import allsvm
from allsvm.machines import NAMES

X, y = blobs(72, 3, 3)
TABLE = pd.DataFrame(X * [1, 100, 1], columns=["length", "mass", "width"]).assign(
    site=np.array(list("pqrstu"))[np.arange(72) % 6], kind=np.array(["ash", "elm", "<b>oak"])[y]
)


@pytest.fixture(autouse=True)
def _files(tmp_path):
    TABLE.to_csv(tmp_path / "trees.csv", index=False)
    dump_svmlight_file(X, y, str(tmp_path / "trees.svm"), zero_based=False)


def words_in(svg):
    """Matplotlib writes each text as a comment beside its outline."""
    return " ".join(part.split("-->")[0].strip() for part in Path(svg).read_text().split("<!--"))


def test_compare_prints_its_verdict_and_writes_the_same_on_the_page(run):
    out = run(
        "compare trees.csv -m vapnik,guermeur -m OVO --baseline logistic --folds 3 -o r.html"
    ).out
    page = BeautifulSoup(Path("r.html").read_text(encoding="utf-8"), "html.parser")
    assert page.p.text in out and "is also guermeur" in out
    assert {name.text for name in page.select(".results tbody th")} == {"vapnik", "ovo", "logistic"}
    assert len(page.select(".map")) == 2 and page.select_one(".matrix tbody bdi").text == "<b>oak"


def test_compare_at_one_c_gives_the_python_calls_scores_as_json(run):
    report = run("compare trees.csv -c 0.5 -m all --group site --scoring f1-macro --json").json
    more = {"C": 0.5, "groups": TABLE.site, "scoring": "f1_macro"}
    expected = allsvm.compare(TABLE.iloc[:, :3], TABLE.kind, ["guermeur"], **more).scores
    assert report["fold_scores"]["guermeur"] == pytest.approx(list(expected.guermeur))
    found = {(row["machine"], row["C"]) for row in report["machines"]}
    assert found == {(name, 0.5) for name in NAMES if name != "ordinal"}


def test_compare_learns_the_encoder_from_each_folds_training_rows(run, monkeypatch):
    sizes, fit = [], allsvm.TableEncoder.fit_transform

    def spy(self, X, y=None):
        sizes.append(X.shape[0])
        return fit(self, X)

    monkeypatch.setattr(allsvm.TableEncoder, "fit_transform", spy)
    run("compare trees.csv -m unified -g 0.2 --folds 4")
    assert sizes == [54] * 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("trees.csv", "A projection of 9 features"),
        ("trees.csv --features Mass,length --line 1,-2,0", "line 1"),
        ("trees.csv -m ovo,ovr --features 1 --features 3", "Two of the 4 features"),
        ("trees.svm --features 1,3", "3rd feature"),
        ("trees.csv --gap", "largest KKT violation"),
        ("trees.csv --model m.allsvm --features mass,width", "A slice of the model"),
    ],
)
def test_plot_says_what_it_draws(run, options, words):
    if "--model" in options:
        run("train trees.csv --no-validate -o m.allsvm")
    run(f"plot {options} -o p.svg")
    assert words in words_in("p.svg")


def test_plot_writes_the_format_that_the_name_asks_for(run):
    run("plot trees.svm -o p.PNG")
    assert Image.open("p.PNG").format == "PNG"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("compare trees.csv -o trees.csv", "overwrite"),
        ("compare trees.csv -o missing/r.html", "folder"),
        ("compare trees.csv -m vapnick", "Unknown machine"),
        ("compare trees.csv --baseline oracle", "Choose from logistic"),
        ("compare trees.csv --scoring luck", "Unknown --scoring"),
        ("compare trees.csv --max-time 0", "above 0"),
        ("plot trees.csv -o p.txt", ".png"),
        ("plot trees.csv -o p.png --features length", "two different features"),
        ("plot trees.csv -o p.png --features length,site", "not numeric"),
        ("plot trees.csv -o p.png --features length,age", "no column"),
        ("plot trees.csv -o p.png --line 1,2", "three numbers"),
        ("plot trees.csv -o p.png --model m -c 3", "drawn as it is"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it_and_writes_nothing(run, words, cause):
    assert cause in run(words, fails=True).err
    assert sorted(path.name for path in Path().iterdir()) == ["trees.csv", "trees.svm"]
