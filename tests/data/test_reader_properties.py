"""Any bytes end in a result or in our own error, and what a library wrote is read back."""

import io
from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from allsvm.data.readers import formats
from allsvm.data.readers.batches import read_test_set
from allsvm.data.readers.dataset import read_dataset
from allsvm.data.readers.formats import Dialect
from allsvm.data.readers.roles import Roles
from allsvm.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")
seeded = settings(derandomize=True, deadline=None, max_examples=120)

FRAME = pd.DataFrame(
    {
        "x": [1.5, 2, -3, 4],
        "day": pd.date_range("2024-01-30", periods=4),
        "colour": ["red", "red", "blue", None],
        "kind": list("abab"),
    }
)


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


SAMPLES = [
    FRAME.to_csv(index=False).encode(),
    written(lambda file: FRAME.to_csv(file, compression={"method": "gzip", "mtime": 0})),
    written(FRAME.to_excel),
    written(FRAME.to_parquet),
    written(lambda file: np.savez(file, X=np.eye(4), y=[1, 2, 1, 2])),
    written(lambda file: sparse.save_npz(file, sparse.eye(4, format="csr"), compressed=False)),
    b"+1 1:0.5 3:2\n-1 qid:2 2:1e3 # remark\n+1\n",
]
WORDS = st.sampled_from(
    [*',,,;\t  \n\n\n\r"#:.-%()\0é', "1", "2.5", "1,500", "1e999", "3:4", "a", "x", "kind", "NA"]
    + ["2024-01-31", "1/2/2024", "99.99.2024", "Total", "٣", "²", "sep=", "inf", "{}"]
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "data"


def read(path, content):
    path.write_bytes(content)
    return read_dataset(str(path), Dialect(), Roles())


def assert_result_or_our_error(path, content):
    schemas = [read(path, SAMPLES[0]).schema, read(path, SAMPLES[-1]).schema]
    with suppress(InputError):
        dataset = read(path, content)
        X = dataset.schema.encoder().fit_transform(dataset.X)
        assert X.shape[0] == len(dataset.y)
        assert np.isfinite(X.data if sparse.issparse(X) else X).all()
    for schema in schemas:
        with suppress(InputError):
            batch, y = read_test_set(str(path), schema, Dialect(), Roles())
            assert batch.X.shape == (len(y), schema.width)


@seeded
@given(st.lists(WORDS, max_size=30).map("".join))
def test_any_text_ends_in_a_result_or_our_error(path, text):
    assert_result_or_our_error(path, text.encode())


@seeded
@given(st.lists(st.lists(WORDS, min_size=4, max_size=4), min_size=1, max_size=5), st.booleans())
def test_any_cells_end_in_a_result_or_our_error(path, rows, header):
    frame = pd.DataFrame(rows, columns=FRAME.columns, dtype=object)
    assert_result_or_our_error(path, frame.to_csv(index=False, header=header).encode())


@seeded
@given(st.sampled_from(SAMPLES), st.integers(0, 999), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_file_ends_in_a_result_or_our_error(path, sample, place, cut, patch):
    at = place * len(sample) // 1000
    rest = sample[at + len(patch) :] if cut else b""
    assert_result_or_our_error(path, sample[:at] + patch + rest)


LINES = st.sampled_from(
    ["1,a,b", '2,"c,d",""""', "3, e ,", ",,f"] * 6
    + ["", ",,", "x,y,z", '4,"g\nh",i', '5, "j",k', '6,"l"m,n', "7,o", "8,p,q,", "Total,9,", "end"]
)


@seeded
@given(st.lists(LINES, min_size=6, max_size=16), st.sampled_from(["\n", "\r\n", "\r"]))
def test_arrow_and_csv_read_the_same_cells_on_the_same_lines(path, lines, end):
    path.write_bytes(end.join(["x,y,z", *["0,a,b"] * 300, *lines, "", ""]).encode())

    def outcome(head_lines):
        with mock.patch.object(formats, "HEAD_LINES", head_lines):
            try:
                table = formats.read_whole(str(path), Dialect(separator=","))
            except InputError as error:
                return str(error)
        return table.places.tolist(), [column.to_pylist() for column in table.columns.values()]

    assert outcome(300) == outcome(1000)


MATRICES = arrays(float, (4, 3), elements=st.floats(-1e9, 1e9) | st.just(0.0))


@settings(seeded, max_examples=50)
@given(MATRICES, st.sampled_from([(",", "."), ("\t", "."), (";", ","), (";", "."), ("\t", ",")]))
def test_numbers_that_pandas_wrote_are_read_exactly(path, X, marks):
    X[0, 0] = 0.5  # which proves the decimal mark
    frame = pd.DataFrame(X, columns=list("uvw")).assign(kind=list("abab"))
    text = frame.to_csv(index=False, sep=marks[0], decimal=marks[1])
    assert_array_equal(read(path, text.encode()).X, X)


@settings(seeded, max_examples=50)
@given(MATRICES, st.booleans())
def test_a_libsvm_file_that_scikit_learn_wrote_is_read_back(path, X, zero_based):
    X[0, 0] = X[0, -1] = 1
    content = written(lambda file: dump_svmlight_file(X, [1, 2, 1, 2], file, zero_based=zero_based))
    assert_allclose(read(path, content).X.toarray(), X, rtol=1e-15)
