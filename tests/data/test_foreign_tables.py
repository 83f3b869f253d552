"""Other programs' forms of table, and labels that are not classes."""

import numpy as np
import pandas as pd
import pytest
from reference import ROOT

from allsvm.data.readers.batches import read_batches
from allsvm.data.readers.dataset import read_dataset
from allsvm.data.readers.formats import Dialect
from allsvm.data.readers.roles import Roles
from allsvm.errors import DataNote, InputError

pytestmark = pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def read(path):
    def read(text, dialect=None, **roles):
        path.write_text(text, encoding="utf-8")
        return read_dataset(str(path), dialect or Dialect(), Roles(**roles))

    return read


LENSES = "young\tyes\tsoft\nold\tno\tnone\nyoung\tno\tnone\nold\tyes\tsoft\n"


@pytest.mark.parametrize(
    "header",
    [
        "discrete\tdiscrete\tdiscrete\n\t\tclass\n",
        "d\td\td\n\t\tc\n",
        "young old\tyes no\tsoft none\n\t\tclass\n",
        "discrete\tdiscrete\tdiscrete\n\t\t\n",
        "discrete\tdiscrete\tdiscrete\n",
    ],
)
@pytest.mark.parametrize("title", ["", "Contact lenses\n\n"])
def test_oranges_rows_of_types_and_roles_are_skipped(title, header, read, path):
    dataset = read(title + "age\ttears\tlens\n" + header + LENSES)
    assert dataset.y.tolist() == ["soft", "none", "none", "soft"]
    (batch,) = read_batches(str(path), dataset.schema, Dialect())
    assert batch.X.age.tolist() == ["young", "old"] * 2


def test_oranges_roles_choose_the_label_and_the_features(read):
    text = "kind\tnote\tx\ty\nd\td\tc\tc\nclass\tmeta\n" + "a\tp\t1\t2\nb\tq\t3\t5\n" * 2
    dataset = read(text)
    assert (dataset.schema.label, list(dataset.X)) == ("kind", ["x", "y"])
    assert list(read(text, categorical=["note"]).X) == ["note", "x", "y"]


def test_titles_above_a_column_called_class_are_not_oranges_header(read):
    assert read("Fleet report,,\nAs of Monday,,\n,x,class\np,1,a\nq,2,b\n").X.x.tolist() == [1, 2]


def test_letters_that_orange_also_uses_are_data(read):
    assert len(read("cap,stalk,kind\nc,d,s\n,,c\nc,d,s\nd,c,c\n").y) == 4


@pytest.mark.parametrize(
    "start", ["% 1. Title: Iris, 1988\n%\n\n" * 200 + "@RELATION", "@Relation"]
)
def test_arff_is_refused_by_name(start, read):
    with pytest.raises(InputError, match="is an ARFF file. Save it as CSV"):
        read(start + " iris\n@attribute x numeric\n@attribute class {a,b}\n@data\n1,a\n2,b\n")


def genes(n_genes, label, classes, place):
    values = np.random.default_rng(0).normal(size=(8, n_genes)).round(2)
    frame = pd.DataFrame(values, [f"s{at}" for at in range(8)], [f"g{at}" for at in range(n_genes)])
    frame.insert(place, label, classes * 4)
    return frame


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("target", [None, "given"])
@pytest.mark.parametrize(
    ("n_genes", "label", "classes", "place"),
    [
        (4, "status", ["ill", "well"], 0),
        (40, "status", ["ill", "well"], 40),
        (4, "class", [0, 1], 4),
    ],
)
def test_samples_in_columns_are_refused_by_name(
    n_genes, label, classes, place, target, header, read
):
    text = genes(n_genes, label, classes, place).T.to_csv(header=header)
    with pytest.raises(InputError, match="samples in columns.*transpose"):
        read(text, target=target and label)


def test_so_they_are_where_a_row_holds_the_number_to_predict(read):
    text = genes(4, "age", [31.5, 60], 2).T.to_csv()
    with pytest.raises(InputError, match="samples in columns.*transpose"):
        read(text, target="age", regress=True)


def test_a_later_file_with_samples_in_columns_is_refused_by_name(read, path):
    frame = genes(4, "status", ["ill", "well"], 4)
    schema = read(frame.to_csv()).schema
    frame.T.to_csv(path)
    with pytest.raises(InputError, match="samples in columns.*transpose"):
        list(read_batches(str(path), schema, Dialect()))


ALIGNED = "length\twidth\tkind\n5.1\t\t3.25\tsea holly\n14.125\t3\t\t\tiris\n6\t\t2\t\tiris\n"


def test_tabs_that_are_doubled_to_align_count_as_one(read):
    dataset = read(ALIGNED)
    assert dataset.X.to_numpy().tolist() == [[5.1, 3.25], [14.125, 3], [6, 2]]
    assert dataset.y.tolist() == ["sea holly", "iris", "iris"]


def test_doubled_tabs_in_rows_of_one_width_are_missing_values(read):
    X = read("a\tb\tc\tkind\n1\t\t3\tp\n\t5\t6\tq\n7\t8\t\tp\n").X
    assert X.isna().to_numpy().nonzero()[1].tolist() == [1, 0, 2]


def test_tabs_first_doubled_far_down_are_refused_with_the_option_that_reads_them(read):
    text = "1\t2\ta\n3\t4\tb\n" * 300 + "5\t\t6\ta\n"
    with pytest.raises(InputError, match="line 601.*--separator tabs"):
        read(text)
    assert read(text, Dialect(separator="tabs")).X.iloc[-1].tolist() == [5, 6]


def libsvm(rows, serials):
    pairs = (" ".join(f"{j}:{value}" for j, value in enumerate(row, 1)) for row in rows)
    return "".join(
        f"{at % 2} 0:{n} {line}\n" for at, (n, line) in enumerate(zip(serials, pairs, strict=True))
    )


POINTS = np.random.default_rng(0).normal(size=(6, 3))
KERNEL = POINTS @ POINTS.T


@pytest.mark.parametrize(
    "text",
    [libsvm(KERNEL, range(1, 7)), libsvm(KERNEL[[4, 0, 2]], [5, 1, 3]), libsvm(KERNEL, "?" * 6)],
)
def test_libsvms_precomputed_form_is_refused_by_name(text, read):
    with pytest.raises(InputError, match='precomputed kernel.*kernel="precomputed"'):
        read(text)


@pytest.mark.parametrize("rows", [POINTS, POINTS.T])
def test_a_feature_0_that_happens_to_count_is_a_feature(rows, read):
    assert read(libsvm(rows, range(1, len(rows) + 1))).X.shape == (len(rows), rows.shape[1] + 1)


def labelled(labels):
    return "x,kind\n" + "".join(f"{at % 7}.5,{label}\n" for at, label in enumerate(labels))


@pytest.mark.parametrize(
    ("classes", "mark"), [("ab", "?"), ("ab", "N/A"), ("ab", "NaN"), ("01", "NA"), ("01", ".")]
)
def test_rows_marked_as_unlabelled_are_left_out_and_counted(classes, mark, read):
    with pytest.warns(DataNote, match="Left out 3 rows"):
        assert read(labelled([*classes, mark, "", mark])).y.tolist() == list(classes)


def test_the_user_says_which_labels_are_none(read):
    text = labelled(["a", "?", "NA", "b"])
    with pytest.warns(DataNote, match="--unlabelled NA"):
        assert read(text).y.tolist() == ["a", "NA", "b"]
    assert read(text, unlabelled=["NA"]).y.tolist() == ["a", "b"]
    assert read(text, unlabelled=[""]).y.tolist() == ["a", "?", "NA", "b"]


@pytest.mark.parametrize("slip", ["van.", "ｖａｎ"])
def test_a_slip_in_a_label_makes_no_class_of_its_own(slip, read):
    text = labelled(["van", "van", slip, "bus"])
    with pytest.raises(InputError, match="--label-case merge"):
        read(text)
    assert read(text, label_case="merge").y.tolist() == ["van", "van", "van", "bus"]


def test_a_column_called_class_is_not_passed_over_for_the_last(read):
    text = "class,x,colour\na,1,red\nb,2,blue\n"
    with pytest.raises(InputError, match="--target class or --target colour"):
        read(text)
    assert read(text, target="colour").y.tolist() == ["red", "blue"]


def test_unless_it_holds_no_classes(read):
    rows = "".join(f"song {at},{at % 7},{'ab'[at % 2]}\n" for at in range(40))
    assert read("label,x,genre\n" + rows).schema.label == "genre"


RNG = np.random.default_rng(0)
ZIPF = np.repeat(np.arange(127), 400 // np.arange(1, 128))
MEASUREMENTS = {
    "of vehicles": pd.read_csv(ROOT / "examples" / "vehicle.csv")["Scat.Ra"],
    "bell-shaped from 0": RNG.normal(63, 22, 3000).round().clip(0, 126).astype(int),
    "skewed": RNG.lognormal(3, 0.8, 2000).round().astype(int),
    "even, in tenths": np.arange(1270) % 127 / 10,
    "even, in few rows": RNG.integers(50, 177, 400),
}
CLASSES = {
    "balanced": np.arange(1000) % 127,
    "two rows each": np.arange(254) % 127,
    "three rows each, from 101": 101 + np.arange(300) // 3,
    "drawn evenly": RNG.integers(1, 128, 1000),
    "numbered from the commonest": ZIPF,
    "numbered from the rarest": 126 - ZIPF,
    "long-tailed": RNG.permutation(127)[ZIPF],
    "long-tailed codes": RNG.permutation(9000)[ZIPF],
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_is_refused_as_a_label_unless_the_user_insists(name, read):
    text = labelled(MEASUREMENTS[name])
    with pytest.raises(InputError, match="looks like a number to predict.*--target.*--as-classes"):
        read(text)
    assert len(set(read(text, as_classes=True).y)) == len(set(MEASUREMENTS[name]))


@pytest.mark.parametrize("name", CLASSES)
def test_many_numbered_classes_are_read(name, read):
    assert read(labelled(CLASSES[name])).y.tolist() == list(map(str, CLASSES[name]))


def test_a_shells_rings_are_classes_with_a_note(read):
    rings = np.random.default_rng(0).gamma(9, 1.1, 4000).round().astype(int)
    assert 20 < len(set(rings)) <= 30
    with pytest.warns(DataNote, match="count as classes"):
        assert read(labelled(rings)).y.tolist() == list(map(str, rings))


@pytest.mark.parametrize("form", ["{0} kg", "0:{1:02}:{2:02}", "2024-{1:02}-{3:02}"])
def test_a_measurement_with_its_unit_a_duration_or_a_date_is_refused_as_a_label(form, read):
    values = np.random.default_rng(0).normal(200, 20, 1000).astype(int)
    labels = (form.format(n, n // 60, n % 60, 1 + n % 28) for n in values)
    with pytest.raises(InputError, match="different labels.*--as-classes"):
        read("x,y\n" + "".join(f"1,{label}\n" for label in labels))


def test_classes_with_a_number_and_a_letter_are_read(read):
    rooms = [f"{year}{letter}" for year in range(1, 9) for letter in "ABCD"]
    assert set(read("x,y\n" + "".join(f"1,{room}\n" for room in rooms * 3)).y) == set(rooms)
