"""Times `fit` of each estimator of allsvm.svm beside its namesakes, on the survey's draws.

python benchmarks/namesakes.py DATA_FOLDER --draws 15
"""

import argparse
import json
import signal
import warnings
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from draws import draw
from measure import best_time
from survey import ONCE_AFTER_SECONDS, STOP_SECONDS, Contestants, commit_seed
from survey_report import UNCONVERGED

from allsvm.runtime.resources import cache_bytes, thread_count

# survey.py times SVC.
ESTIMATORS = ("NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
_IN_ONEDAL = ("NuSVC", "SVR", "NuSVR")
_MODULES = {"allsvm": "allsvm.svm", "scikit-learn": "sklearn.svm"}


def _time(library: str, seed: int, folder: Path, estimator: str, seconds: float) -> dict:
    warnings.simplefilter("ignore")
    data = draw(seed, folder, estimator)[1]
    X = data.X.astype(np.float32) if library.endswith("float32") else data.X
    kind = getattr(import_module(_MODULES.get(library, "sklearnex.svm")), estimator)
    parameters = dict(data.parameters)
    if "kernel" in parameters:
        parameters["cache_size"] = cache_bytes("auto", thread_count(None)) / 2**20

    def fit():
        signal.setitimer(signal.ITIMER_REAL, seconds)  # Ends this process.
        try:
            return kind(**parameters).fit(X, data.y)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    points = np.random.default_rng(0).normal(size=(600, 5)).astype(X.dtype)
    kind().fit(points, 1 * (points[:, 0] > 0))  # Loads libraries and compiled code.
    try:
        fit_seconds, model = best_time(fit, 3, 0, ONCE_AFTER_SECONDS)
    except ValueError as error:  # Such as a nu that leaves no margin.
        return {"refused": str(error)}
    return {"fit": fit_seconds, "converged": library != "allsvm" or model.certificate_.converged}


def _results(contestants: Contestants, estimator: str, seed: int) -> dict:
    """A peer is stopped once it can no longer be the fastest."""
    peers = ("oneDAL float32", "oneDAL float64") if estimator in _IN_ONEDAL else ()
    results = {"allsvm": contestants.time(_time, "allsvm", seed, estimator, STOP_SECONDS)}
    seconds = STOP_SECONDS
    for peer in (*peers, "scikit-learn") if "fit" in results["allsvm"] else ():
        results[peer] = contestants.time(_time, peer, seed, estimator, seconds)
        seconds = min(seconds, 1 + 1.5 * results[peer].get("fit", seconds))
    return results


def _ratio(results: dict) -> float | None:
    ours, times = results["allsvm"], [of["fit"] for of in list(results.values())[1:] if "fit" in of]
    if "fit" not in ours or not times:
        return None
    return min(min(times) / ours["fit"], np.inf if ours["converged"] else UNCONVERGED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of the data sets")
    parser.add_argument("--draws", type=int, default=15, help="for each estimator")
    parser.add_argument("--seed", type=int, help="the first draw's; by default from the commit")
    parser.add_argument("--only", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    parser.add_argument("--save", type=Path, help="write every figure to this JSON file")
    options = parser.parse_args()
    first = commit_seed() if options.seed is None else options.seed
    contestants, run = Contestants(options.folder), []
    table = ["| Estimator | Draws | Refused | Geometric mean | Worst | Under 0.8×, over 20 ms |"]
    for estimator in options.only:
        ratios, n_slow, start = [], 0, first + options.draws * ESTIMATORS.index(estimator)
        for seed in range(start, start + options.draws):
            name = draw(seed, options.folder, estimator)[0]
            ratio = _ratio(results := _results(contestants, estimator, seed))
            run.append({"estimator": estimator, "seed": seed, "name": name} | results)
            found = (
                "refused" if ratio is None else f"{ratio:.2f}× in {results['allsvm']['fit']:.3g} s"
            )
            print(f"{estimator} {seed}: {found}: {name}", flush=True)
            if ratio is not None:
                ratios.append(ratio)
                n_slow += ratio < 0.8 and results["allsvm"]["fit"] > 0.02
        figures = f"{geometric_mean(ratios):.2f}× | {min(ratios):.2f}×" if ratios else " | "
        counts = f"{options.draws} | {options.draws - len(ratios)}"
        table.append(f"| {estimator} | {counts} | {figures} | {n_slow} |")
        if options.save:
            options.save.write_text(json.dumps(run, indent=1), "utf-8")
    print("\n" + "\n".join(table))


if __name__ == "__main__":
    main()
