"""Sets `allsvm train` without -m beside `-m unified` and scikit-learn's SVC, on 70:30 splits.

Times are of the whole command on one thread, but without Python's start and the imports, which
would only bring the ratio nearer to 1.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import svm
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from allsvm import TableEncoder, cli


def train(folder: Path, *options: str) -> tuple[dict, float]:
    files = [str(folder / "train.csv"), "--test", str(folder / "test.csv")]
    printed, began = io.StringIO(), time.process_time()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        cli.main(["train", *files, "--json", "-j", "1", *options])
    return json.loads(printed.getvalue()), time.process_time() - began


def measure(table: pd.DataFrame, kernel: str, seed: int, folder: Path) -> list[float]:
    known, new = train_test_split(table, test_size=0.3, random_state=seed, stratify=table["class"])
    known.to_csv(folder / "train.csv", index=False)
    new.to_csv(folder / "test.csv", index=False)
    if seed == 0:
        train(folder, "-k", kernel)  # Loads the compiled code.
    chosen, seconds = train(folder, "-k", kernel)
    unified, unified_seconds = train(folder, "-k", kernel, "-m", "unified")
    peer = make_pipeline(TableEncoder(), svm.SVC(kernel=kernel))
    with warnings.catch_warnings(action="ignore"):
        peer.fit(known.drop(columns="class"), known["class"])
        scores = chosen["accuracy"], unified["accuracy"], peer.score(new, new["class"])
    return [
        *(100 * score for score in scores),
        chosen["machine"] == "ovo",
        seconds,
        unified_seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help='CSV files whose last column is "class"'
    )
    print("| Data | Kernel | Took `ovo` | `train` | `-m unified` | scikit-learn | Time |")
    print("|---" * 7 + "|")
    for path in parser.parse_args().files:
        table = pd.read_csv(path)
        seeds = range(1 if len(table) > 10_000 else 5)
        for kernel in ("rbf", "linear"):
            with tempfile.TemporaryDirectory() as folder:
                found = [measure(table, kernel, seed, Path(folder)) for seed in seeds]
            *scores, share, seconds, unified_seconds = np.mean(found, axis=0)
            cells = [
                path.name.partition(".")[0],
                kernel,
                f"{share * len(seeds):.0f} of {len(seeds)}",
            ]
            cells += [*(f"{score:.1f}" for score in scores), f"{seconds / unified_seconds:.1f}×"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
