from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from openpyxl.utils.escape import unescape

import allsvm
from allsvm.cli import workbook

TEXTS = [
    "=1+1",
    "007",
    "#N/A",
    "1e5",
    "TRUE",
    "a\x07b",
    "_x0041_",
    "2024-01-02",
    "日本",
    "@x",
    "-1",
]
ROWS = pd.DataFrame({"x": [0.0, 9.0] * len(TEXTS), "=id": TEXTS * 2})


@pytest.fixture(autouse=True)
def files(run):
    model = allsvm.SVC(probability=True).fit(ROWS[["x"]], ["=SUM(A1)", "01"] * len(TEXTS))
    allsvm.save(model, "model")
    ROWS.to_csv("rows.csv", index=False)


def test_text_stays_text_and_figures_are_numbers(run):
    result = run("predict model rows.csv --keep =id --proba -o out.XLSX")
    assert "apostrophe" not in result.err
    with Path("out.XLSX").open("rb") as file:
        header, *rows = openpyxl.load_workbook(file).active.rows
    assert [cell.value for cell in header[:3]] == ["=id", "prediction", "probability_01"]
    assert {tuple(cell.data_type for cell in row) for row in rows} == {("s", "s", "n", "n")}
    assert {cell.data_type for cell in header} == {"s"}
    assert [unescape(row[0].value) for row in rows] == TEXTS * 2
    assert [row[1].value for row in rows] == ["=SUM(A1)", "01"] * len(TEXTS)
    as_csv = run("predict model rows.csv --proba").csv.probability_01.astype(float)
    assert [row[2].value for row in rows] == as_csv.tolist()


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_ROWS", len(ROWS)), ("MAX_COLUMNS", 1), ("MAX_CHARACTERS", 12)]
)
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_what_a_sheet_cannot_hold_is_refused_and_the_earlier_file_stays(
    limit, value, run, monkeypatch
):
    monkeypatch.setattr(workbook, limit, value)
    Path("out.xlsx").write_text("earlier")
    assert "Name a .csv" in run("predict model rows.csv --keep =id -o out.xlsx", fails=True).err
    assert Path("out.xlsx").read_text() == "earlier"
    monkeypatch.setattr(workbook, limit, value + 1)
    run("predict model rows.csv --keep =id -o out.xlsx")
    assert len(pd.read_excel("out.xlsx")) == len(ROWS)
