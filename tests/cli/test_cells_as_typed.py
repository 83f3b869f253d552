"""Signs in labels, NA and laboratory values, from the training file to the predictions."""

import contextlib
import shlex
from pathlib import Path

import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401

import allsvm
from allsvm.cli.terminal import FormulaGuard

TRAIN = "train train.csv -o model --no-validate -c 100"


def test_signed_text_is_as_typed_in_a_pipe_and_guarded_with_a_note_in_a_file(run):
    Path("train.csv").write_text("change,result\n-5%,-ve\n9%,+ve\n")
    run(TRAIN)
    predict = "predict model train.csv --keep change"
    piped = run(predict)
    assert (piped.out, piped.err) == ("change,prediction\n-5%,-ve\n9%,+ve\n", "")
    notes = run(predict, "-o", "named.csv").err
    with Path("redirected.csv").open("w") as file, contextlib.redirect_stdout(file):
        notes += run(predict).err
    assert notes.count("--verbatim") == 2
    for name in ("named.csv", "redirected.csv"):
        assert Path(name).read_text() == "change,prediction\n'-5%,'-ve\n9%,'+ve\n"


@pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")
def test_a_pipe_is_guarded_against_whatever_could_call_read_or_run():
    inert = ["+ve", "-5%", "-1,5", "-$5", "+1 (555) 0100", "-5 °C", "+covid19", "-1e5", "+/-"]
    active = ["=1+1", "@x", "+SUM(1)", "-sum (1)", "+LOG10(2)", "-A1", "-$a$1", "+1+b2", "-A:A"]
    active += [
        "-1:1",
        "+Sheet!x",
        "-R[1]C",
        "+cmd|' /C calc'!A",
        "＋ＳＵＭ（１）",
        "\t+ve",
        "-1,=x",
    ]
    assert FormulaGuard(to_file=False)(inert + active) == inert + ["'" + cell for cell in active]


def test_na_and_a_blank_are_two_regions_on_the_command_line_and_in_python(run):
    Path("train.csv").write_text("region,kind\n" + "NA,a\n,b\nEU,c\n" * 3)
    run(TRAIN)
    assert run("predict model train.csv").csv.prediction.tolist() == list("abc") * 3
    rows = pd.read_csv("train.csv", dtype=str, keep_default_na=False)
    assert allsvm.load("model").predict(rows).tolist() == list("abc") * 3


def test_the_model_keeps_the_word_for_unlabelled(run):
    Path("train.csv").write_text("x,kind\n1,a\n5,b\n3,unknown\n")
    run(TRAIN, "--unlabelled", "unknown")
    assert run("evaluate model train.csv --json").json["accuracy"] == 1


LABORATORY = "lead,zinc,site\n<0.5,BDL,clean\n0.7,2,clean\nn.d.,3,clean\n>100,40,foul\n80,50,foul\n"
NUMBERS = "lead,zinc,site\n0.25,0,clean\n0.7,2,clean\n0,3,clean\n100,40,foul\n80,50,foul\n"


def test_the_advice_on_laboratory_values_works_and_the_model_keeps_it(run):
    def scores(rows, *options):
        Path("later.csv").write_text("lead,zinc\n" + rows)
        return run("predict model later.csv --top 1", *options).out

    Path("train.csv").write_text(NUMBERS)
    run(TRAIN)
    expected = scores("0,0\n1,60\n9,9\n")

    Path("train.csv").write_text(LABORATORY)
    message = run(TRAIN, fails=True).err.strip()
    assert 'line 2, column "lead"' in message and "--categorical" not in message
    options = shlex.split(message[message.index("--read-as") : -1])
    run(TRAIN, *options)
    assert scores("n.d.,BDL\n<2,>60\n9,9\n") == expected
    assert scores("BDL,BDL\ntrace,>60\n9,9\n", "--read-as", "trace=1") == expected
    assert run("evaluate model train.csv --json").json["accuracy"] == 1
    assert run("compare train.csv -m ovo -c 1 --folds 2 --json", *options).json["best"] == "ovo"
    run("plot train.csv -o plot.svg", *options)
    assert Path("plot.svg").exists()
