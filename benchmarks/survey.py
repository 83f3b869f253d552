"""Times allsvm and its peers on workloads drawn at random. docs/speed.md has the method.

    python benchmarks/survey.py DATA_FOLDER --draws 100 --save survey.json

To judge a change, time allsvm alone on the draws of a saved run, beside that run's figures:

    python benchmarks/survey.py DATA_FOLDER --against survey.json
"""

import argparse
import json
import signal
import subprocess
import warnings
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
from draws import draw
from measure import PEERS, best_time, estimator_for, fresh_process
from survey_report import MACHINES, draw_chart, summary

STOP_SECONDS, ONCE_AFTER_SECONDS = 30, 5


def _time(contestant: str, seed: int, folder: Path) -> dict:
    warnings.simplefilter("ignore")
    data = draw(seed, folder)[1]
    X, X_test = data.X, data.X_test
    if contestant.endswith("float32"):
        X, X_test = X.astype(np.float32), X_test.astype(np.float32)
    library, own = MACHINES.get(contestant, (contestant, {}))
    parameters = data.parameters | own

    def fit(rows=slice(None), **more):
        return estimator_for(library, parameters | more).fit(X[rows], data.y[rows])

    def fit_or_stop():
        signal.alarm(STOP_SECONDS)  # Ends this process.
        model = fit()
        signal.alarm(0)
        return model

    # The warm-up loads libraries and compiled code.
    fit(slice(300), max_iter=10).predict(X_test[:10])
    for precision in ("float32", "float64") if library == "allsvm" else ():
        fit(slice(2600), max_iter=10, precision=precision).predict(X_test[:10])
    fit_seconds, model = best_time(fit_or_stop, 3, 0, ONCE_AFTER_SECONDS)
    seconds, predicted = best_time(lambda: model.predict(X_test), 3, 0, ONCE_AFTER_SECONDS)
    return {
        "fit": fit_seconds,
        "predict": seconds,
        "accuracy": 100 * float(np.mean(predicted == data.y_test)),
        "converged": contestant not in MACHINES or model.certificate_.converged,
    }


class Contestants:
    """Each has a process of its own, which is replaced when a fit in it is stopped."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._processes = folder, {}

    def time(self, timer: Callable[..., dict], contestant: str, seed: int, *more) -> dict:
        if contestant not in self._processes:
            self._processes[contestant] = fresh_process()
        try:
            process = self._processes[contestant]
            return process.submit(timer, contestant, seed, self.folder, *more).result()
        except BrokenProcessPool:
            del self._processes[contestant]
            return {"fit": STOP_SECONDS, "converged": False}


def commit_seed() -> int:
    command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "HEAD"]
    return int(subprocess.check_output(command)[:8], 16)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the folder of the data sets")
    parser.add_argument("--draws", type=int, default=25)
    parser.add_argument("--seed", type=int, help="the first draw's; by default from the commit")
    parser.add_argument("--save", type=Path, help="write every figure to this JSON file")
    parser.add_argument("--against", type=Path, help="take the draws and peers' times from this")
    parser.add_argument("--chart", type=Path, help="draw every ratio to this picture")
    options = parser.parse_args()

    if options.against:
        earlier = json.loads(options.against.read_text("utf-8"))
    else:
        first = commit_seed() if options.seed is None else options.seed
        earlier = [{"seed": first + number} for number in range(options.draws)]
    contestants, run = Contestants(options.folder), []
    for before in earlier:
        name, data = draw(before["seed"], options.folder)
        peers = (*PEERS, "LinearSVC") if data.parameters["kernel"] == "linear" else PEERS
        timed = [*MACHINES, *(peer for peer in peers if peer not in before)]
        results = {who: contestants.time(_time, who, before["seed"]) for who in timed}
        run.append(before | {"name": name} | results)
        times = ", ".join(f"{who} {of['fit']:.3g} s" for who, of in results.items())
        print(f"{before['seed']} {name}: {times}", flush=True)
        if options.save:
            options.save.write_text(json.dumps(run, indent=1), "utf-8")
    if options.against:
        print("\nBefore:\n" + summary(earlier).partition("\n\n")[0])
    print("\n" + summary(run))
    if options.chart:
        draw_chart(run, options.chart)


if __name__ == "__main__":
    main()
