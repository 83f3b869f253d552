import io
import runpy
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from PIL import Image
from reference import ROOT, blobs, unified_primal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import allsvm
from allsvm import SVC, TableEncoder, plots
from allsvm.machines import NAMES
from allsvm.plots.style import COLOURS

# The widest margin has its boundary at x = 1, and its ±1 planes at 0 and 2.
SQUARE = np.array([[0, 0], [0, 1], [2, 0], [2, 1], [-1, 0.5], [3, 0.5]])
SIDES = np.array(["left", "left", "right", "right", "left", "right"])
HARD = SVC(C=np.inf, kernel="linear", tol=1e-6)


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def regions(estimator, X, y, resolution=40, **more):
    return plots.decision_regions(
        estimator, X, y, resolution=resolution, ax=Figure().subplots(), **more
    )


def traced(ax, level):
    """The points of the contour lines at one level."""
    lines = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    return np.vstack([c.get_paths()[0].vertices for c in lines if c.levels[0] == level])


def rings(ax):
    return [c.get_offsets().data for c in ax.collections if c.get_gid() == "support"]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def caption_of(ax):
    return " ".join(" ".join(text.get_text().split()) for text in ax.texts)


def test_the_boundary_and_the_planes_lie_where_the_geometry_puts_them():
    ax = regions(HARD, SQUARE, SIDES)
    np.testing.assert_allclose(traced(ax, 0)[:, 0], 1, atol=1e-4)
    assert set(traced(ax, 1)[:, 0].round(3) + 0) == {0, 2}
    assert set(rings(ax)[0][:, 0]) == {0, 2}
    assert {"left", "right", "can't tell", "support vector"} <= set(legend_of(ax))
    assert caption_of(ax) == ""


def test_a_linear_model_from_a_file_has_rings_on_its_own_rows_only(tmp_path):
    allsvm.save(clone(HARD).fit(SQUARE, SIDES), tmp_path / "model")
    loaded = allsvm.load(tmp_path / "model")
    assert set(rings(regions(loaded, SQUARE, SIDES))[0][:, 0]) == {0, 2}
    assert not rings(regions(loaded, 2 * SQUARE, SIDES))


def test_a_polars_frame_keeps_its_names_and_may_hold_durations():
    polars = pytest.importorskip("polars")
    table = pd.DataFrame(SQUARE, columns=["u", "v"]).assign(wait=pd.to_timedelta(range(6), "s"))
    table = polars.from_pandas(table)
    model = make_pipeline(TableEncoder(), SVC()).fit(table, SIDES)
    assert regions(model, table, SIDES, features=["v", "u"]).get_xlabel() == "v"


def test_the_band_is_paler_than_the_decided_region():
    ax = regions(HARD, SQUARE, SIDES)
    png = io.BytesIO()
    ax.figure.savefig(png)
    image = Image.open(png).convert("L")
    places = ax.transData.transform([(-0.5, 0.3), (0.5, 0.3), (1.5, 0.3), (2.5, 0.3)])
    left, left_band, right_band, right = (image.getpixel((x, image.height - y)) for x, y in places)
    assert left < left_band - 10 and right < right_band - 10


@pytest.mark.parametrize("machine", NAMES)
def test_each_machines_regions_hold_its_predictions(machine):
    X, y = blobs(45, 3, 2, spread=0.5, seed=3)
    svc = SVC(machine=machine).fit(X, y)
    ax = regions(svc, X, y, resolution=150)
    filled = [c for c in ax.collections if isinstance(c, ContourSet) and c.filled]
    second, best = np.sort(svc.decision_function(X))[:, -2:].T
    X = X[best - second > 1e-3]  # A row on a boundary is finer than any contour.
    for region in (region for region in filled if region.levels[0] == 0):
        inside = region.get_paths()[0].contains_points(X)
        (predicted,) = set(svc.predict(X[inside]))
        assert plt.matplotlib.colors.to_hex(region.get_facecolor()[0]).upper() == COLOURS[predicted]


def test_a_users_line_is_drawn_where_its_equation_holds():
    ax = regions(HARD, SQUARE, SIDES, lines={"mine": ((2, -1), -1.5)})
    (line,) = ax.lines
    np.testing.assert_allclose(np.array([line.get_xy1(), line.get_xy2()]) @ (2, -1), 1.5)
    assert "mine" in legend_of(ax)


def test_a_fitted_model_is_sliced_with_the_other_features_at_their_medians():
    X, y = blobs(60, 2, 4)
    frame = pd.DataFrame(X, columns=list("abcd"))
    svc = SVC(kernel="linear").fit(frame, y)
    ax = regions(svc, frame, y, features=["d", "b"])
    rows = np.tile(np.median(X, axis=0), (len(traced(ax, 0)), 1))
    rows[:, [3, 1]] = traced(ax, 0)
    np.testing.assert_allclose(rows @ svc.coef_[0] + svc.intercept_, 0, atol=1e-6)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("d", "b")
    assert caption_of(ax).startswith("A slice of the model along two of its 4 features")
    assert len(rings(ax)[0]) == len(svc.support_)


def test_an_unfitted_model_is_fitted_to_the_two_features_and_left_unfitted():
    X, y = blobs(60, 2, 4)
    svc = SVC(kernel="linear")
    ax = regions(svc, sparse.csr_array(X), y, features=[0, 2])
    alone = SVC(kernel="linear").fit(X[:, [0, 2]], y)
    np.testing.assert_allclose(alone.decision_function(traced(ax, 0)), 0, atol=1e-6)
    assert "fitted to these two alone" in caption_of(ax)
    assert not hasattr(svc, "classes_")


@pytest.mark.parametrize("fitted", [False, True])
def test_a_projection_says_how_much_of_the_variance_it_holds(fitted):
    X, y = blobs(60, 3, 5)
    model = make_pipeline(StandardScaler(), SVC())
    ax = regions(model.fit(X, y) if fitted else model, X, y)
    share = PCA(2).fit(StandardScaler().fit_transform(X)).explained_variance_ratio_.sum()
    assert (
        f"projection of 5 features on two principal components, which hold {share:.0%}"
        in caption_of(ax)
    )
    assert ("slice" in caption_of(ax)) == fitted


@pytest.mark.parametrize("features", [None, [0, 1]])
def test_a_slice_that_would_mislead_gives_way_to_the_models_real_mistakes(features):
    X = np.random.default_rng(0).normal(size=(200, 4)) * [9, 9, 1, 1]
    y = X[:, 3] > 0
    y[:7] = ~y[:7]
    svc = SVC(kernel="linear").fit(X[7:], y[7:])
    ax = regions(svc, X, y, features=features)
    assert not any(isinstance(drawn, ContourSet) for drawn in ax.collections)
    (crosses,) = (drawn for drawn in ax.collections if drawn.get_gid() == "wrong")
    assert len(crosses.get_offsets()) == np.count_nonzero(svc.predict(X) != y) >= 7
    assert "No regions are drawn" in caption_of(ax)


def test_a_model_of_too_many_features_to_slice_has_its_rows_drawn():
    X = sparse.random_array((40, 6000), density=0.01, format="csr", random_state=0)
    y = np.arange(40) % 2
    assert "so many features" in caption_of(regions(SVC(kernel="linear").fit(X, y), X, y))


def test_grades_keep_their_order_for_the_ordinal_machine():
    grades = pd.Categorical(SIDES, ["right", "left"], ordered=True)
    (ax,) = plots.side_by_side(["ordinal"], SQUARE, grades, estimator=HARD, resolution=20)
    np.testing.assert_allclose(traced(ax, 0)[:, 0], 1, atol=1e-4)


def test_a_table_with_categories_and_empty_cells_is_drawn():
    X, y = blobs(60, 3, 2)
    table = pd.DataFrame({"a": X[:, 0], "kind": np.where(y, "p", "q"), "b": X[:, 1]})
    table.loc[:4, "a"] = np.nan
    model = make_pipeline(TableEncoder(), SVC()).fit(table, y)
    assert "55 of 60 rows" in legend_of(regions(model, table, y, features=["a", "b"]))
    assert "projection of 4 features" in caption_of(regions(model, table, y))
    with pytest.raises(ValueError, match='"kind" is not numeric'):
        regions(model, table, y, features=["a", "kind"])


def test_rows_that_the_model_never_saw_get_no_rings():
    svc = SVC().fit(*blobs(60, 3, 2))
    assert rings(regions(svc, *blobs(90, 3, 2, seed=1))) == []


def test_another_classifier_gets_regions_but_no_margin():
    assert legend_of(regions(LogisticRegression(), SQUARE, SIDES)) == ["left", "right", "boundary"]


def test_labels_are_drawn_as_typed():
    labels = np.where(SIDES == "left", r"$\nope{$", "_hidden")
    ax = regions(HARD, pd.DataFrame(SQUARE, columns=[r"$\x$", "Ünï"]), labels)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ax.figure.savefig(io.BytesIO())
    assert legend_of(ax)[:2] == [r"$\nope{$", "_hidden"]


def test_many_classes_are_named_in_their_regions():
    X = np.array([(at % 5, at // 5) for at in range(20)], float)
    ax = regions(SVC(C=100, gamma=1), np.vstack([X, X + 0.01]), np.tile(np.arange(20), 2))
    for text in ax.texts:
        assert np.abs(X[int(text.get_text())] - text.get_position()).max() < 0.5
    assert len(ax.texts) == 20


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"features": [0]}, "two different features"),
        ({"features": [0, -2]}, "two different features"),
        ({"features": [0, 7]}, "no feature"),
        ({"lines": [((0, 0), 1)]}, "w not 0"),
        ({"lines": [(1, 2, 3)]}, "A line is"),
    ],
)
def test_a_picture_that_cannot_be_drawn_is_refused(more, message):
    with pytest.raises(ValueError, match=message):
        regions(HARD, SQUARE, SIDES, **more)


def test_guermeur_at_k_times_the_c_draws_vapniks_picture():
    X, y = blobs(60, 3, 2)
    fits = [("vapnik", 1), ("guermeur", 3), ("guermeur", 1)]
    machines = [SVC(C, machine=name, tol=1e-7) for name, C in fits]
    vapnik, same, smoother = plots.side_by_side(machines, X, y, resolution=40)
    np.testing.assert_allclose(traced(same, 0), traced(vapnik, 0), atol=1e-3)
    assert len(rings(smoother)[0]) > len(rings(vapnik)[0])


def test_named_machines_take_the_estimators_parameters():
    axes = plots.side_by_side(
        ["ovr", "ovo"] * 2 + ["vapnik"], SQUARE, SIDES, estimator=HARD, resolution=20
    )
    assert [ax.get_title().split("\n")[0] for ax in axes[:3]] == ["ovr", "ovo", "ovr (2)"]
    assert len(axes[0].figure.axes) == 5
    for ax in axes:
        np.testing.assert_allclose(traced(ax, 0)[:, 0], 1, atol=1e-4)


def test_each_point_of_the_gap_bounds_the_distance_from_the_optimum():
    X, y = blobs(60, 3, 4)
    svc = SVC(kernel="linear", tol=1e-6)
    gaps, violations, _ = (line.get_ydata() for line in plots.closing_gap(svc, X, y).lines)
    optimum, _ = unified_primal(X, y, 1.0)
    first = SVC(kernel="linear", tol=1 / 3).fit(X, y).certificate_.primal
    assert gaps[0] >= (first - optimum) / first
    assert len(gaps) > 1 and gaps[-1] < 1e-5 and violations[-1] <= 1e-6
    assert svc.tol == 1e-6


def test_the_gallery_script_draws_each_picture_that_the_docs_show(tmp_path):
    gallery = runpy.run_path(ROOT / "docs" / "gallery.py")
    for picture in gallery["PICTURES"]:
        if picture.__name__ != "machines":  # the slow one, which differs from others only in size
            gallery["draw"](picture, tmp_path)
    page = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    assert page.count("](images/") == len(gallery["PICTURES"])
    for path in tmp_path.iterdir():
        assert f"](images/{path.name})" in page
        assert np.asarray(Image.open(path).convert("L")).std() > 10
