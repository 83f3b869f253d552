"""A table as people save it reads as the clean one, or gets a message that names the cause."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from allsvm.data.readers import delimited, streams
from allsvm.data.readers.batches import read_batches
from allsvm.data.readers.dataset import read_dataset
from allsvm.data.readers.formats import Dialect
from allsvm.data.readers.roles import Roles
from allsvm.errors import DataNote, InputError

pytestmark = pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")

HEADER = "height,weight,colour,kind\n"
ROWS = "1234.5,70,red,van\n-2.25,1500,grün,bus\n0.125,82,red,van\n19.75,12000,grün,bus\n"
CLEAN = HEADER + ROWS
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FEATURES = [[1234.5, 70, "red"], [-2.25, 1500, "grün"], [0.125, 82, "red"], [19.75, 12000, "grün"]]
LABELS = ["van", "bus", "van", "bus"]


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return save


@pytest.fixture
def read(save):
    return lambda content, dialect=None, **roles: read_dataset(
        save(content), dialect or Dialect(), Roles(**roles)
    )


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", text)
    return buffer.getvalue()


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


FRAME = pd.read_csv(io.StringIO(CLEAN))
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "decimal comma": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("1500", "1.500"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234").replace("12000", "12 000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1500", '"1,500"'),
    "currency and brackets": CLEAN.replace("1234.5", "$1234.5").replace("-2.25", "($2.25)"),
    "typographic minus": CLEAN.replace("-", "−"),
    "spaces": CLEAN.replace(",", " , "),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "a decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "no header": ROWS,
    "capitals": HEADER.upper() + ROWS,
    "title": "Fleet report,,,\n,,,\n" + CLEAN,
    "export details": "# Exported: 2024-01-31\nRows,4\n\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "group names": "size,size,,\n" + CLEAN,
    "units": HEADER + "cm,kg,,\n" + ROWS,
    "empty rows": CLEAN.replace("van\n", "van\n\n,,,\n   \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,13652,,\n",
    "footer": CLEAN + "\nSource: the depot\n",
    "header again": CLEAN.replace("0.125", HEADER + "0.125"),
    "R's row names": HEADER + "".join(f"r{i},{row}\n" for i, row in enumerate(ROWS.split())),
    "pandas index": FRAME.to_csv(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "Excel": written(lambda file: FRAME.to_excel(file, index=False, startrow=2)),
    "Parquet": written(lambda file: FRAME.set_axis([7, 3, 9, 1]).to_parquet(file)),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_reads_as_the_clean_file(form, read, save):
    dataset = read(FORMS[form])
    assert dataset.X.to_numpy().tolist() == FEATURES
    assert dataset.y.tolist() == LABELS
    (batch,) = read_batches(save(FORMS[form], "later"), read(CLEAN).schema, Dialect())
    assert batch.X.to_numpy().tolist() == FEATURES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        (CLEAN.replace("1234.5", "about 7"), 'line 2, column "height".*"about 7"'),
        ("x,kind\nabout 7,a\n1,b\n2,a\n3,b\n", 'line 2, column "x".*"about 7"'),
        (CLEAN.replace("1234.5", "inf"), "line 2.*infinite"),
        (CLEAN.replace("82,", ""), "line 4: expected 4 cells, found 3"),
        (CLEAN.replace("82,", "8,2,"), "line 4: expected 4 cells, found 5"),
        (CLEAN + "17", "line 6: expected 4 cells, found 1"),
        (CLEAN.replace("82,red", '82,"red'), "line 4: a quoted value"),
        (CLEAN.replace(",red", ',"dark\nred"', 1).replace("82", "x"), 'line 5, column "weight"'),
        ("x;kind\n1.500;a\n2.250;b\n", 'line 2, column "x": "1.500".*--decimal'),
        ("x;kind\n1,5;a\n2,5;b\n3.5;b\n", 'line 4, column "x".*"3.5"'),
        ("x,kind\n" + "".join(f"{i}.5 kg,{i % 2}\n" for i in range(30)), 'line 2.*"0.5 kg"'),
        ("x,kind\n" + "ND,a\n" * 9 + "1,b\n2,b\n3.5,b\n", 'line 2, column "x".*"ND"'),
        ("x,kind\n5%,a\n6%,b\n7,a\n", "line 4.*expected a percentage"),
        ("x,kind\n01/02/2024,a\n03/04/2024,b\n", "line 2.*--day-first or --month-first"),
        ("x,kind\n13/02/2024,a\n02/13/2024,b\n", "line 3.*expected a date"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "is not"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as .xlsx"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16-le"),
        (written(lambda file: np.savez(file, X=np.array([[{}]]), y=[1])), "Cannot read"),
    ],
)
def test_a_fault_is_named(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_a_file_leaves_open(read):
    doubtful = "x;day;kind\n1.500;01/02/2024;a\n2.250;03/04/2024;b\n"
    first = read(doubtful, Dialect(decimal=",", day_first=True)).X.iloc[0].tolist()
    assert first == [1500, datetime.datetime(2024, 2, 1)]
    first = read(doubtful, Dialect(decimal=".", day_first=False)).X.iloc[0].tolist()
    assert first == [1.5, datetime.datetime(2024, 1, 2)]
    assert read("x,y\n1,да\n2,нет\n".encode("cp1251"), Dialect("cp1251")).y[0] == "да"


@pytest.mark.parametrize(
    "day",
    ["2024-01-31", "31/01/2024", "1/31/2024", "31.01.24", "31 Jan 2024", "2024-01-31T02:00+02:00"],
)
def test_a_date_is_read_in_its_usual_forms(day, read):
    dataset = read(f"day,kind\n{day},a\n2024/01/02,b\n")
    assert dataset.X.day.tolist() == [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 1, 2)]


def test_a_percentage_is_a_fraction(read):
    assert read("x;kind\n12,5 %;a\n50%;b\n").X.x.tolist() == [0.125, 0.5]


@pytest.mark.parametrize("last", ["class", "class_id"])
def test_wavelengths_are_a_header_and_match_in_another_spelling(last, read, save):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 12)), None, np.arange(12) * 2.5)
    frame[last] = [1, 2] * 3
    dataset = read(frame.to_csv(index=False))
    assert dataset.X.shape == (6, 12)
    german = save(frame.to_csv(index=False).replace(",", ";").replace(".", ","))
    assert_array_equal(next(read_batches(german, dataset.schema, Dialect())).X, dataset.X)


def test_a_table_of_words_is_read_with_or_without_its_header(read):
    rows = "y,n,left\nn,,right\ny,y,left\nn,n,right\n"
    for text in (rows, "a,b,party\n" + rows, "Votes,,\na,b,party\n" + rows):
        assert read(text).y.tolist() == ["left", "right"] * 2


def test_a_quote_in_unquoted_tabs_is_a_character(read):
    dataset = read('text\tkind\n"so" he said\ta\n"and then\tb\nthe end\ta\n', text=["text"])
    assert dataset.X.text.tolist() == ['"so" he said', '"and then', "the end"]


def test_a_workbooks_numbers_are_never_taken_for_thousands(read):
    frame = pd.DataFrame({"a": [1.234, 5.678], "b": ["1,5", "2,5"], "kind": ["x", "y"]})
    dataset = read(written(lambda file: frame.to_excel(file, index=False)), Dialect(decimal=","))
    assert dataset.X.to_numpy().tolist() == [[1.234, 1.5], [5.678, 2.5]]


def test_a_parquet_column_of_embeddings_becomes_numbers(read):
    frame = pd.DataFrame({"vector": [[0.5, 1.0], [2.0, 3.0]], "kind": [1, 2]})
    assert read(written(frame.to_parquet)).X.to_numpy().tolist() == [[0.5, 1], [2, 3]]


def test_arrays_are_read_with_their_labels_or_a_file_of_them(read, save):
    X = np.array([[0.5, 0], [0, 2], [3, 0]])
    dataset = read(written(lambda file: np.savez(file, X=X, y=[1.0, 2, 1])))
    assert (dataset.X.to_numpy().tolist(), dataset.y.tolist()) == (X.tolist(), ["1", "2", "1"])
    labels = save(written(lambda file: np.save(file, ["a", "b", "a"])), "y.npy")
    dataset = read(written(lambda file: sparse.save_npz(file, sparse.csc_array(X))), labels=labels)
    assert (dataset.X.toarray().tolist(), dataset.y.tolist()) == (X.tolist(), ["a", "b", "a"])
    with pytest.raises(InputError, match="--labels"):
        read(written(lambda file: np.save(file, X)))


UNLABELLED = "id,x\np1,5\np2,6\np3,7\n"


@pytest.mark.parametrize(
    "labels", ["b\na\na\n", "kind\nb\na\na\n", "ID,kind\np3,a\np9,c\np1,b\np2,a\n"]
)
def test_labels_come_from_a_file_by_order_or_by_id(labels, read, save):
    assert read(UNLABELLED, labels=save(labels, "labels.csv")).y.tolist() == ["b", "a", "a"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("class\na\nb\n", "2 labels, but .* 3 rows"),
        ("a\nb\na\nb\n", "4 labels"),
        ("id,kind\np1,a\np2,b\n", '"p3" has no label'),
    ],
)
def test_labels_that_do_not_line_up_are_refused(labels, message, read, save):
    with pytest.raises(InputError, match=message):
        read(UNLABELLED, labels=save(labels, "labels.csv"))


@pytest.mark.parametrize("rows", ["1,2,3,4,5\n5,1,4,4,0\n3,3,1,0,2\n", "red,tall\nblue,low\n"])
def test_no_row_of_a_later_file_is_taken_for_a_header_if_training_had_none(rows, read, save):
    training = rows.replace("\n", ",a\n") + rows.replace("\n", ",b\n")
    schema = read(training, Dialect(header=False)).schema
    assert len(next(read_batches(save(rows), schema, Dialect())).X) == rows.count("\n")


def test_a_missing_value_in_a_lone_column_keeps_its_row(read, save):
    schema = read("x,kind\n1,a\n2,b\n").schema
    (batch,) = read_batches(save('x\n""\n3\n\n4\n""\n'), schema, Dialect())
    assert_array_equal(batch.X.x, [np.nan, 3, 4, np.nan])


def test_an_empty_row_amid_the_data_is_noted(read):
    with pytest.warns(DataNote, match="1 empty row, the first at line 3"):
        read("x,kind\n1,a\n,\n2,b\n,\n")


def test_a_totals_row_does_not_become_a_class(read):
    with pytest.warns(DataNote, match="line 5 as totals"):
        assert read("kind,x\na,1\nb,2\na,3\nTotal,6\n", target="kind").y.tolist() == list("aba")


def test_a_long_file_is_given_in_batches_before_its_end_is_read(read, save, monkeypatch):
    monkeypatch.setattr(delimited, "STRETCH_CHARACTERS", 1000)
    path = save(HEADER + ROWS * 500 + "broken,1,red,van\n", "long.csv")
    batches = read_batches(path, read(CLEAN).schema, Dialect())
    first = next(batches).X.to_numpy().tolist()
    assert 0 < len(first) < 1000
    assert first == (FEATURES * 500)[: len(first)]
    with pytest.raises(InputError, match="line 2002"):
        list(batches)


def test_a_sample_that_ends_inside_a_character_is_still_utf_8(read, monkeypatch):
    for size in range(36, 60, 4):
        monkeypatch.setattr(streams, "HEAD_BYTES", size)
        assert read("x,kind\n" + "1,日本\n2,中国\n" * 9).y[0] == "日本"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1," * 100_001 + "a\n", "limit is 100,000"),
        ("x,y\n" + "".join(f"1,c{i}\n" for i in range(1001)) * 3, "limit is 1,000 classes"),
        ("x,y\n" + "".join(f"w{i},{i % 2}\n" for i in range(10_001)) * 2, "limit is 10,000"),
        ("x,y\n1,a\n2," + "b" * 201, "line 3.*over 200 characters"),
        ("1 1:1\n2 16777217:1\n", "line 2.*limit of 16,777,216"),
    ],
    ids=["columns", "classes", "categories", "label length", "feature index"],
)
def test_a_file_past_a_limit_is_refused(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)
