"""Draws the gallery's pictures: `python docs/gallery.py [FOLDER]`."""

import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from allsvm import SVC, explain, plots

DOCS = Path(__file__).parent
LETTERS = np.array(list("ABCDE"))


def vehicle():
    table = pd.read_csv(DOCS.parent / "examples" / "vehicle.csv")
    return table.drop(columns="class"), table["class"]


def points(X):
    return pd.DataFrame(X, columns=["x₁", "x₂"])


def pinwheel():
    random = np.random.default_rng(1)
    y = np.repeat(np.arange(4), 30)
    radius = random.uniform(0.35, 2, len(y))
    angle = np.pi * y / 2 + 0.9 * radius
    X = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return points(X + 0.2 * random.normal(size=X.shape)), LETTERS[y]


def margin():
    """The widest margin, beside two other lines that also part the classes."""
    y = np.repeat([-1, 1], 14)
    X = np.random.default_rng(3).uniform(-0.8, 0.8, (28, 2)) + np.outer(y, [1.4, 1.0])
    lines = {"another line": ((1, -0.05), 0), "and another": ((0.15, 1), 0)}
    svc = SVC(C=np.inf, kernel="linear")
    ax = plots.decision_regions(svc, points(X), y, lines=lines)
    ax.set_aspect("equal")
    return ax


def same_machine():
    """With K = 5 classes, Guermeur's machine at 5 C is Vapnik's at C."""
    y = np.repeat(np.arange(5), 20)
    centres = 1.5 * np.column_stack([np.cos(0.4 * np.pi * y), np.sin(0.4 * np.pi * y)])
    X = centres + 0.42 * np.random.default_rng(2).normal(size=centres.shape)
    y[::10] = (y[::10] + 1) % 5  # wrong labels, for a machine to chase or to ignore
    fits = {
        f"{name.title()}, C = {C}": SVC(C=C, machine=name, gamma=0.7)
        for name, C in (("vapnik", 6), ("guermeur", 6), ("guermeur", 30))
    }
    return plots.side_by_side(fits, points(X), LETTERS[y])[0]


def machines():
    X, y = pinwheel()
    names = ["unified", "crammer-singer", "lee-lin-wahba", "ovr", "ovo", "k-svcr"]
    return plots.side_by_side(names, X, y, estimator=SVC(C=5, gamma=0.6), resolution=500)[0]


def projection():
    return plots.decision_regions(make_pipeline(StandardScaler(), SVC(C=10)), *vehicle())


def mistakes():
    """A slice of this model would mislead, so its rows are drawn without regions."""
    X, y = vehicle()
    model = make_pipeline(StandardScaler(), SVC(C=100)).fit(X[:500], y[:500])
    return plots.decision_regions(model, X[500:], y[500:])


def why():
    X, y = vehicle()
    model = make_pipeline(StandardScaler(), SVC(C=100)).fit(X[:700], y[:700])
    return explain(model, X[700:], y[700:], rows=[1]).plot()


def gap():
    return plots.closing_gap(make_pipeline(StandardScaler(), SVC(C=10, tol=1e-6)), *vehicle())


PICTURES = (margin, same_machine, machines, projection, mistakes, why, gap)


def draw(picture, folder):
    figure, png = picture().figure, io.BytesIO()
    figure.savefig(png, dpi=110, bbox_inches="tight")
    plt.close(figure)
    # A palette makes the file a third of the size.
    small = Image.open(png).convert("RGB").quantize(256, dither=Image.Dither.NONE)
    small.save(folder / f"{picture.__name__.replace('_', '-')}.png", optimize=True)


if __name__ == "__main__":
    for picture in PICTURES:
        draw(picture, Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS / "images")
