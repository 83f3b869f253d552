import json
import pickle
import tracemalloc
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import allsvm
from allsvm import SVC, TableEncoder, machines, svm
from allsvm.errors import InputError
from allsvm.runtime import archive

X, y = make_blobs(36, n_features=3, centers=3, cluster_std=3, random_state=0)
TABLE = pd.DataFrame(
    {"size": X[:, 0], "kind": np.resize(["é", "b"], 36), "note": np.resize(["so big", "wee"], 36)}
)
STEPS = SimpleImputer(add_indicator=True), "passthrough", StandardScaler(), PCA(2, whiten=True)
COSTS = pd.DataFrame(np.triu(np.ones((4, 4)), 1) + 1 - np.eye(4), list("dcba"), list("dcba"))
quickly = settings(derandomize=True, deadline=None, max_examples=300, database=None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.allsvm"


def reloaded(model, path):
    allsvm.save(model, path)
    return allsvm.load(path)


def assert_same(found, wanted):
    if sparse.issparse(wanted):
        assert sparse.issparse(found)
        found, wanted = found.toarray(), wanted.toarray()
    if hasattr(wanted, "__dataclass_fields__"):
        assert type(found) is type(wanted)
        for name in wanted.__dataclass_fields__:
            assert_same(getattr(found, name), getattr(wanted, name))
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(
    "parameters",
    [{"machine": name} for name in machines.NAMES]
    + [{"kernel": name} for name in ("linear", "poly", "laplacian")]
    + [
        {"machine": machines.Unified(0.25, 0.5, None), "class_weight": {0: 2, 1: 0.5, 2: 0}},
        {"machine": machines.OutputCodes([[1, 0], [-1, 1], [-1, -1]], "hamming"), "C": np.inf},
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_everything_fitted_comes_back(parameters, form, path):
    model = SVC(**parameters).fit(form(X / 4), y)
    loaded = reloaded(model, path)
    assert loaded.get_params() == model.get_params()
    left_out = {name for name in vars(model) if name.endswith("_")} - set(vars(loaded))
    assert left_out == ({"support_vectors_"} if model.kernel == "linear" else set())
    for name, value in vars(model).items():
        if name.endswith("_") and name not in left_out:
            assert_same(getattr(loaded, name), value)
    assert_same(loaded.decision_function(form(X)), model.decision_function(form(X)))


@pytest.mark.parametrize(
    "names",
    [
        np.array(["01", "日本", "=1+1"]),
        np.array(["b", "NA", "a\0"], object),
        np.array([True, False, True]),
        np.array([-1, 5, 3], np.int8),
        np.array([2**63 + 1, 0, 1], np.uint64),
        np.array([1, 2, 3], np.float32),
    ],
    ids=lambda names: str(names.dtype),
)
def test_labels_keep_their_type_and_features_their_names(names, path):
    frame = pd.DataFrame(X, columns=["a", "A", "é"])
    model = SVC().fit(frame, names[y])
    loaded = reloaded(model, path)
    assert_same(loaded.predict(frame), model.predict(frame))
    assert loaded.feature_names_in_.tolist() == ["a", "A", "é"]


def test_a_pipeline_keeps_its_encoder(path):
    model = Pipeline([("table", TableEncoder(text=["note"])), ("machine", SVC())]).fit(TABLE, y)
    loaded = reloaded(model, path)
    assert list(loaded.named_steps) == ["table", "machine"]
    assert_same(loaded.decision_function(TABLE), model.decision_function(TABLE))


def test_costs_by_label_and_the_order_of_grades_come_back(path):
    grades = pd.Categorical(np.array(["a", "b", "c"])[y], list("dbac"), ordered=True)
    model = SVC(costs=COSTS).fit(X, grades)
    loaded = reloaded(model, path)
    pd.testing.assert_frame_equal(loaded.costs, COSTS)
    assert loaded.grades_.tolist() == list("dbac")
    assert_same(loaded.costs_, COSTS.loc[list("abc"), list("abc")].to_numpy())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [SVC(kernel="linear"), svm.SVR(), svm.LinearSVC()], ids=str)
def test_familiarity_comes_back(model, form, path):
    loaded, rows = reloaded(model.fit(form(X), y), path), form(X * [1, 1, 9])
    assert_same(loaded.familiarity(rows), model.familiarity(rows))


def test_a_random_state_goes_on_where_it_was(path):
    model = SVC(random_state=np.random.RandomState(3)).fit(X, y)
    assert reloaded(model, path).random_state.rand() == model.random_state.rand()


def test_a_users_own_machine_predicts_without_its_code(path):
    @dataclass(frozen=True)
    class Mine(machines.Machine):
        margin: float = 2.0

        def table(self, classes):
            return machines.Table(machines.own_minus_rival(len(classes)), self.margin)

    model = SVC(machine=Mine()).fit(X, y)
    loaded = reloaded(reloaded(model, path), path)
    assert_same(loaded.decision_function(X), model.decision_function(X))
    with pytest.raises(ValueError, match=r"code of the machine .*Mine\(margin=2.0\)"):
        loaded.fit(X, y)


def test_what_cannot_be_saved_is_refused_by_name_and_the_earlier_file_stays(path):
    path.write_bytes(b"earlier")
    with pytest.raises(InputError, match="callable kernel"):
        allsvm.save(SVC(kernel=lambda a, b: a @ b.T).fit(X, y), path)
    with pytest.raises(InputError, match="PolynomialFeatures"):
        allsvm.save(make_pipeline(PolynomialFeatures(), SVC()).fit(X, y), path)
    with pytest.raises(NotFittedError):
        allsvm.save(SVC(), path)
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize("kind", [SVC, svm.SVC, svm.LinearSVR])
def test_a_subclass_is_saved_unless_its_own_answers_would_be_lost(kind, path):
    class Named(kind):
        def name(self):
            return "mine"

    class Mirrored(Named):
        def predict(self, rows):
            return super().predict(-rows)

    assert_same(reloaded(Named().fit(X, y), path).predict(X), kind().fit(X, y).predict(X))
    with pytest.raises(InputError, match='Mirrored has its own "predict"'):
        allsvm.save(Mirrored().fit(X, y), path)


def test_a_full_disk_leaves_the_earlier_model(path, monkeypatch):
    allsvm.save(SVC(C=2).fit(X, y), path)

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", fail)
    with pytest.raises(OSError, match="No space"):
        allsvm.save(SVC(C=3).fit(X, y), path)
    assert allsvm.load(path).C == 2
    assert list(path.parent.iterdir()) == [path]


def repack(path, change):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name, content in members.items():
            target.writestr(name, content)


def replacing(name, old, new):
    def change(members):
        assert old in members[name]
        members[name] = members[name].replace(old, new, 1)

    return change


def test_an_error_says_whether_a_file_is_cut_short_altered_foreign_or_newer(path):
    def message():
        with pytest.raises(InputError) as caught:
            allsvm.load(path)
        return str(caught.value)

    model = SVC().fit(X, y)
    allsvm.save(model, path)
    whole = path.read_bytes()
    for length in (0, 3, 35, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert "cut short" in message()
    for change, words in (
        (replacing("allsvm.json", b'"C": 1.0', b'"C": 2.0'), "altered"),
        (replacing("allsvm.json", b'"version": 2', b'"version": 3'), "newer version"),
        (lambda members: members.pop("allsvm.json"), "not an allsvm model"),
    ):
        path.write_bytes(whole)
        repack(path, change)
        assert words in message()
    path.write_bytes(pickle.dumps(model))
    assert "not an allsvm model" in message()


def test_a_pickled_array_is_never_unpickled(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    allsvm.save(SVC().fit(X, y), path)
    np.save(tmp_path / "trap.npy", np.array([Trap()]))
    trap = (tmp_path / "trap.npy").read_bytes()
    repack(path, lambda members: members.update({"fitted.classes_.npy": trap}))
    with pytest.raises(InputError, match="not plain"):
        allsvm.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda members: members.update({"big.npy": bytes(2**27)}), "when unpacked"),
        (replacing("fitted.classes_.npy", b"(3,), }" + b" " * 9, b"(3000000000,), }"), "size"),
    ],
)
def test_a_file_that_claims_much_memory_is_refused_before_any_is_spent(change, words, path):
    allsvm.save(SVC().fit(X, y), path)
    repack(path, change)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            allsvm.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_a_model_that_could_not_be_loaded_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="limit is 1,000"):
        allsvm.save(SVC().fit(X, y), path)
    assert not path.exists()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Files of each layout, and rows for them to predict."""
    folder, found = tmp_path_factory.mktemp("models"), []
    for number, (model, rows) in enumerate(
        [
            (SVC(machine=machines.KSVCR(), probability=True), sparse.csr_array(X * (X > 2))),
            (SVC(machine="ecoc", kernel="precomputed"), X @ X.T / 30),
            (make_pipeline(TableEncoder(text=["note"]), SVC(kernel="linear")), TABLE),
            (make_pipeline(*STEPS, SVC(costs=COSTS)), np.where(X > 7, np.nan, X)),
        ]
    ):
        allsvm.save(model.fit(rows, np.array(["a", "b", "c"])[y]), folder / str(number))
        found.append((folder / str(number), rows, model.decision_function(rows)))
    return found


@quickly
@given(data=st.data())
def test_changed_bytes_give_our_error_or_the_same_model(samples, data):
    source, rows, scores = data.draw(st.sampled_from(samples))
    content = bytearray(source.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1) | st.integers(-1200, -1))
    content[at : at + data.draw(st.integers(1, 4))] = data.draw(st.binary(max_size=4))
    source.with_name("damaged").write_bytes(content)
    try:
        loaded = allsvm.load(source.with_name("damaged"))
    except InputError:
        return
    assert_same(loaded.decision_function(rows), scores)


def places_in(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


ODD_VALUES = [None, -1, 0, 2**70, 10**400, 0.5, True, "", "rbf", "precomputed", [], [[1]], {}]
ODD_VALUES += [{"float": "nan"}, {"array": "fitted.classes_"}, {"array": "fitted.n_support_"}]
ODD_ARRAYS = [
    lambda array: array[:-1],
    lambda array: array[..., :-1],
    lambda array: array[::-1],
    lambda array: array[None],
    lambda array: np.concatenate([array, array]),
    lambda array: np.full(array.shape, -1).astype(array.dtype),
    lambda array: np.full(array.shape, 10**6).astype(array.dtype),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.ones(array.shape, np.float16),
    lambda array: array.astype(array.dtype.newbyteorder()),
]


@pytest.mark.filterwarnings("ignore")
@settings(quickly, max_examples=600)
@given(data=st.data())
def test_a_forged_file_with_a_good_checksum_gives_our_error_or_a_model_that_works(samples, data):
    source, rows, _ = data.draw(st.sampled_from(samples))
    content, arrays = archive.read_archive(source)
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from(sorted(arrays)))
        arrays[name] = data.draw(st.sampled_from(ODD_ARRAYS))(arrays[name])
    else:
        node, key = data.draw(st.sampled_from(list(places_in(content))))
        node[key] = json.loads(json.dumps(data.draw(st.sampled_from(ODD_VALUES))))
        if data.draw(st.integers(0, 9)) == 0:
            del node[key]
    archive.write_archive(source.with_name("forged"), content, arrays)
    try:
        loaded = allsvm.load(source.with_name("forged"))
        predicted = loaded.predict(rows)  # A renamed column is an InputError too.
        if getattr(loaded, "calibration_", None) and loaded.probability:
            assert loaded.predict_proba(rows).shape == (len(y), len(loaded.classes_))
    except InputError:
        return
    assert len(predicted) == len(y) and np.isin(predicted, loaded.classes_).all()


@pytest.mark.parametrize(
    ("sample", "name", "value"),
    [
        (0, "fitted.dual_coef_.indices", 36),
        (0, "fitted.dual_coef_.indptr", 10**6),
        (0, "fitted.model_.decoder.pairs", -1),
        (1, "fitted.model_.vectors", 36),
        (1, "fitted.model_.vectors", -1),
        (0, "fitted.familiar_region_.columns", 3),
    ],
)
def test_an_index_out_of_bounds_is_refused(samples, sample, name, value, path):
    content, arrays = archive.read_archive(samples[sample][0])
    arrays[name][1] = value
    archive.write_archive(path, content, arrays)
    with pytest.raises(InputError, match="damaged"):
        allsvm.load(path)
