"""How well unfamiliar rows are found: python benchmarks/familiarity.py DATA_FOLDER [KERNEL]"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from allsvm import SVC


def measure(path, kernel):
    table = pd.read_csv(path)
    labels = table.pop("class").to_numpy()
    X, new, y, new_y = train_test_split(table, labels, test_size=0.3, random_state=0)
    scaler = StandardScaler().fit(X)
    X, new = scaler.transform(X), scaler.transform(new)
    areas, caught = [], []
    for unseen in np.unique(y):
        familiarity = SVC(kernel=kernel).fit(X[y != unseen], y[y != unseen]).familiarity(new)
        areas.append(roc_auc_score(new_y != unseen, familiarity))
        caught.append(np.mean(familiarity[new_y == unseen] < 0.5))
    model, moved, random = SVC(kernel=kernel).fit(X, y), new.copy(), np.random.default_rng(0)
    columns = random.integers(X.shape[1], size=len(new))
    moved[np.arange(len(new)), columns] += random.choice([-50, 50], len(new))
    ordinary, far = (1 - model.is_familiar(rows).mean() for rows in (new, moved))
    return np.mean(areas), np.mean(caught), ordinary, far


if __name__ == "__main__":
    folder, kernel = Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "rbf"
    for name in ("letter", "satimage", "pendigits", "usps"):
        area, caught, ordinary, far = measure(folder / f"{name}.csv.gz", kernel)
        print(
            f"{name}: AUROC {area:.3f}; rejects {caught:.0%} of an unseen class, {ordinary:.1%} of "
            f"ordinary rows and {far:.1%} of moved ones"
        )
