"""--costs, --order and --loss."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import VEHICLE, run_fixture  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

import allsvm
from allsvm.data.readers.cost_table import read_costs
from allsvm.data.readers.formats import Dialect
from allsvm.data.readers.grades import numbers_in_order, typed_order

CARS = pd.read_csv(VEHICLE)
TRAIN, TEST = CARS.head(200), CARS.tail(150)
ORDER = ["van", "bus", "saab", "opel"]
COSTS = pd.DataFrame([[0, 1, 2, 1], [1, 0, 1, 1], [1, 1, 0, 8], [3, 1, 0.5, 0]], ORDER, ORDER)


@pytest.fixture(autouse=True)
def files(run):
    TRAIN.to_csv("train.csv", index=False)
    TEST.to_csv("test.csv", index=False)
    COSTS.to_csv("costs.csv")


def outcomes(run):
    return list(zip(TEST["class"], run("predict model test.csv").csv.prediction, strict=True))


def predicted_in_python(y=TRAIN["class"], **parameters):
    scaler = StandardScaler().fit(TRAIN.iloc[:, :-1])
    svc = allsvm.SVC(**parameters).fit(scaler.transform(TRAIN.iloc[:, :-1]), y)
    return svc.predict(scaler.transform(TEST.iloc[:, :-1])).tolist()


def test_costs_shape_the_model_and_both_commands_report_their_mean(run):
    report = run(
        "train train.csv --costs costs.csv -m unified --test test.csv -o model --json"
    ).json
    assert [predicted for _, predicted in outcomes(run)] == predicted_in_python(costs=COSTS)
    mean = pytest.approx(np.mean([COSTS.loc[pair] for pair in outcomes(run)]))
    assert report["mean_cost"] == run("evaluate model test.csv --json").json["mean_cost"] == mean
    guessing = COSTS.loc[TEST["class"]].mean().min()
    assert report["mean_cost_of_guessing"] == pytest.approx(guessing)
    assert run("info model --json").json["costs"] == COSTS.to_dict("index")
    assert 'up to 8, for predicting "opel" when it is "saab"' in run("info model").out


def test_evaluate_prices_any_model_and_a_class_that_has_no_price_as_the_worst(run):
    run("train train.csv -o model --no-validate")
    assert "mean_cost" not in run("evaluate model test.csv --json").json
    paid = [COSTS.loc[pair] for pair in outcomes(run)]
    TEST.assign(**{"class": ["lorry", *TEST["class"][1:]]}).to_csv("test.csv", index=False)
    report = run("evaluate model test.csv --costs costs.csv --json").json
    assert report["mean_cost"] == pytest.approx(np.mean([8, *paid[1:]]))


def test_the_search_and_the_choice_go_by_the_cost_even_where_a_fold_lacks_a_class(run):
    pd.concat([TRAIN[TRAIN["class"] != "van"], TRAIN.head(1)]).to_csv("train.csv", index=False)
    report = run("train train.csv --costs costs.csv --tune --c-grid 1,30 -g 0.05 --json").json
    assert report["tuning"]["scoring"] == report["machine_choice"]["scoring"] == "neg_mean_cost"
    assert report["mean_cost"] < report["mean_cost_of_guessing"]


@pytest.mark.parametrize(
    "text",
    [
        ",1,2,10\n1,0,1.5,2\n2,3,0,4\n10,5,6,0\n",
        "\ufefftrue;10;01;2.0\r\n2;4;3;\r\n1,0;2;-;1,5\r\n+10;0;5;6\r\n",
        "Prices of errors\n\nactual,1,2,10\n1,$0,$1.50,$2\n2,$3,$0,$4\n10,$5,$6,$0\n",
        '"1" "2" "10"\n"1" 0 1.5 2\n"2" 3 0 4\n"10" 5 6 0\n',
        "1,2,10,class,remark\n0,1.5,2,1,cheap\n3,0,4,2,\n5,6,0,10,dear\n",
    ],
    ids=["pandas", "typed", "titled", "R", "remarks"],
)
@pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")
def test_a_table_of_costs_is_read_by_label_however_it_is_written(text):
    Path("costs.csv").write_text(text, encoding="utf-8")
    assert read_costs("costs.csv", Dialect(), ["1", "10", "2"]) == {
        "1": {"1": 0, "2": 1.5, "10": 2},
        "2": {"1": 3, "2": 0, "10": 4},
        "10": {"1": 5, "2": 6, "10": 0},
    }


def test_costs_may_be_a_sheet_of_the_workbook_that_holds_the_data(run):
    with pd.ExcelWriter("book.xlsx") as book:
        TRAIN.head(40).to_excel(book, sheet_name="cars", index=False)
        COSTS.to_excel(book, sheet_name="prices")
    command = "train book.xlsx --sheet cars --costs book.xlsx --no-validate --json"
    assert "--costs-sheet" in run(command, fails=True).err
    assert run(command, "--costs-sheet", "prices").json["costs"] == COSTS.to_dict("index")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COSTS.to_csv(index=False), "down its first column"),
        (COSTS.drop(index="bus").to_csv(), 'no row for "bus"'),
        (COSTS.drop(columns="bus").to_csv(), 'no column for "bus"'),
        (COSTS.iloc[[0, 1, 2, 3, 1]].to_csv(), 'two rows for "bus"'),
        (COSTS.replace(8, -8).to_csv(), "negative"),
        (COSTS.replace(8, np.nan).to_csv(), 'line 4, column "opel": the cost is missing'),
        (COSTS.to_csv().replace("8", "much"), 'expected a number, found "much"'),
        ((COSTS + 1).to_csv(), "A right answer must cost 0"),
    ],
)
def test_a_faulty_table_of_costs_is_named_with_its_fault(run, text, message):
    Path("costs.csv").write_text(text)
    error = run("train train.csv --costs costs.csv", fails=True).err.splitlines()[-1]
    assert message in error and "costs.csv" in error


def test_an_order_means_the_ordinal_machine_and_the_mean_miss(run):
    report = run("train train.csv --order Van,bus,saab,opel --test test.csv -o model --json").json
    grades = pd.Categorical(TRAIN["class"], ORDER, ordered=True)
    assert [p for _, p in outcomes(run)] == predicted_in_python(grades, machine="ordinal")
    miss = pytest.approx(np.mean([abs(ORDER.index(t) - ORDER.index(p)) for t, p in outcomes(run)]))
    assert report["mean_miss"] == run("evaluate model test.csv --json").json["mean_miss"] == miss
    assert run("info model --json").json["grades"] == ORDER


def test_numbers_are_grades_by_their_values_and_a_search_goes_by_the_miss(run):
    numbers = dict(zip(ORDER, ["-1", "2", "9.5", "10"], strict=True))
    TRAIN.replace({"class": numbers}).to_csv("train.csv", index=False)
    report = run("train train.csv -m ordinal --tune --c-grid 1,9 -g 0.05 --no-validate --json").json
    assert (report["grades"], report["tuning"]["scoring"]) == ([*numbers.values()], "neg_mean_miss")
    assert numbers_in_order(["10", "2,5", "3"]) == ["2,5", "3", "10"]


@settings(derandomize=True, max_examples=25)
@given(st.permutations(["low", "fair, or good", "1,5", "very high"]), st.sampled_from([",", " , "]))
def test_a_typed_order_is_read_back_whatever_commas_its_labels_hold(order, comma):
    assert typed_order(comma.join(order), sorted(order)) == order


def test_the_squared_hinge_reaches_the_model(run):
    run("train train.csv --loss squared_hinge -m unified -o model --no-validate")
    assert [p for _, p in outcomes(run)] == predicted_in_python(loss="squared_hinge")
    assert "squared hinge" in run("info model").out


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("-m ordinal", "--order low,medium,high"),
        ("--order van,bus,saab,opl", 'leaves out "opel", and no class is called "opl"'),
        ("--order van,bus,saab,opel,BUS", '"bus" twice'),
        ("--costs costs.csv -m ecoc", "takes no costs"),
        ("--costs costs.csv -o costs.csv", "would overwrite"),
        ("--tune --scoring mean_cost", "needs --costs"),
        ("--loss squared_hinge -m crammer-singer", "squared_hinge"),
        ("--regress --order a,b --loss squared_hinge", "does not take --order, --loss"),
    ],
)
def test_a_mistake_is_told_with_its_way_out(run, more, message):
    assert message in run(f"train train.csv {more}", fails=True).err


def test_compare_goes_by_the_cost_or_the_miss_and_guesses_the_safest_class(run):
    report = run("compare train.csv -m unified,ovo -c 10 --costs costs.csv --json").json
    guessing = COSTS.loc[TRAIN["class"]].mean().min()
    assert (report["scoring"], report["chance"]) == ("neg_mean_cost", pytest.approx(-guessing))
    report = run(
        f"compare train.csv -m ordinal -g 0.05 --folds 2 --order {','.join(ORDER)} --json"
    ).json
    assert report["scoring"] == "neg_mean_miss" and -0.6 < report["machines"][0]["score"] < 0
