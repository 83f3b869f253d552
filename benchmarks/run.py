"""Runs allsvm beside scikit-learn and oneDAL, on the nine workloads of docs/speed.md.

    python benchmarks/run.py FOLDER [--quick] [--only SECTION ...] [--limit SECONDS]

FOLDER holds dna.csv.gz, satimage.csv.gz, letter.csv.gz, shuttle.csv.gz and debian-sections.csv.gz,
each with a header and the label in a last column, `class`. The first four are DNA, Satellite,
LetterRecognition and Shuttle of R's mlbench package, and are in the UCI repository too. The last
has the one-line description (`text`) and the section of each Debian 12 package. Fashion-MNIST is
Debian's package dataset-fashion-mnist. oneDAL comes with `pip install ".[benchmark]"`.
"""

import argparse
import json
import math
import platform
import re
import sys
from pathlib import Path
from statistics import geometric_mean

import workloads
from measure import PEERS, Run, measure, measure_tiny

from allsvm.machines import NAMES
from allsvm.runtime.resources import thread_count

QUICK = ("dna", "satimage", "letter-default", "shuttle")
TURNS_OF_THREADS = 6
# The five named unified machines differ from the default only in the scale of C.
MACHINES = [
    name for name in NAMES if name in ("unified", "weston-watkins") or NAMES.index(name) > 5
]


def table(title, header, rows):
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(shown, cells)) + " |")
    sys.stdout.flush()


def shown(cell):
    text = f"{cell:.3g}" if isinstance(cell, float) else str(cell)
    return "stopped" if re.search(r"\b(inf|nan)\b", text) else text


def times(ratio):
    return f"{ratio:.1f}×"


def mean_of(ratios):
    return times(geometric_mean(ratio for ratio in ratios if math.isfinite(ratio)))


class Benchmark:
    def __init__(self, arguments):
        self.arguments, self.results, self.speedups = arguments, {}, {}

    def __call__(self, library, workload, rows=None, predicts=True, repeats=(), **parameters):
        run = Run(library, workload, parameters, rows, predicts, repeats)
        if repr(run) not in self.results:
            self.results[repr(run)] = self.measured(run)
        return self.results[repr(run)]

    def measured(self, run):
        result = measure(run, self.arguments.folder, self.arguments.fashion, self.arguments.limit)
        print(run, json.dumps(result), file=sys.stderr, flush=True)
        return result

    def rbf(self):
        fits, predictions, quality = [], [], []
        for name in self.arguments.workloads or (QUICK if self.arguments.quick else workloads.RBF):
            ours, peers = self("allsvm", name), [self(peer, name) for peer in PEERS]
            gain = {task: min(p[task] for p in peers) / ours[task] for task in ("fit", "predict")}
            gain["scikit-learn"] = peers[0]["predict"] / ours["predict"]
            self.speedups[name] = gain
            best_accuracy = max(p["accuracy"] for p in peers if math.isfinite(p["fit"]))
            fits.append(
                [name, *(r["fit"] for r in (ours, *peers)), times(gain["fit"])]
                + [times(ours["fit"] / ours["floor"]), round(ours["memory"])]
            )
            predictions.append(
                [name, *(r["predict"] for r in (ours, *peers))]
                + [times(gain["predict"]), times(gain["scikit-learn"])]
                + [f"{1e3 * ours['one row']:.2f} / {1e3 * peers[0]['one row']:.2f}"]
            )
            quality.append(
                [name, f"{ours['accuracy']:.2f}", f"{best_accuracy:.2f}"]
                + [ours["vectors"], peers[0]["vectors"]]
                + [f"{ours['gap']:.1e}", f"{ours['violation']:.1e}"]
            )
        mean = {key: mean_of(g[key] for g in self.speedups.values()) for key in gain}
        fits.append(["geometric mean", *[""] * 4, mean["fit"], "", ""])
        predictions.append(["geometric mean", *[""] * 4, mean["predict"], mean["scikit-learn"], ""])
        first = ["workload", "allsvm", *PEERS, "against the fastest peer"]
        table("Fit, seconds", [*first, "floors", "peak MB"], fits)
        last = ["against scikit-learn", "one row, ms: allsvm / scikit-learn"]
        table("Predict, seconds", first + last, predictions)
        header = ["workload", "accuracy, %", "best peer's", "support vectors", "scikit-learn's"]
        table("Quality", [*header, "gap", "violation in float64"], quality)

    def tiny(self):
        rows = [
            [name, 1e3 * seconds["allsvm"], 1e3 * seconds["scikit-learn"]]
            for name, seconds in measure_tiny().items()
        ]
        table("Tiny fits, milliseconds", ["problem", "allsvm", "scikit-learn"], rows)

    def text(self):
        pairs = [
            ("unified", {"loss": "hinge"}),
            ("crammer-singer", {"multi_class": "crammer_singer"}),
        ]
        rows = []
        for machine, parameters in pairs[: 1 if self.arguments.quick else 2]:
            ours, peer = (
                self("allsvm", "text", machine=machine),
                self("LinearSVC", "text", **parameters),
            )
            rows.append(
                [machine, ours["fit"], peer["fit"], times(peer["fit"] / ours["fit"])]
                + [f"{ours['accuracy']:.2f}", f"{peer['accuracy']:.2f}"]
            )
        header = ["machine", "allsvm, s", "LinearSVC, s", "ratio", "accuracy, %", "LinearSVC's"]
        table("Text", header, rows)

    def machines(self):
        names = ("dna", "satimage") if self.arguments.quick else ("dna", "satimage", "letter")

        def cell(machine, name):
            try:
                result = self("allsvm", name, repeats=(1, 0.5), machine=machine, max_time=20)
            except ValueError:
                return "too large"
            cut = "" if result["converged"] else ", unfinished"
            return f"{result['accuracy']:.1f} %, {result['vectors']}, {result['fit']:.3g} s{cut}"

        rows = [[machine, *(cell(machine, name) for name in names)] for machine in MACHINES]
        table("Machines: accuracy, support vectors, time", ["machine", *names], rows)

    def resources(self):
        name, small = "fashion-20k", {"cache_size": 200, "predicts": False}
        # Often, and in turns: a shared host is busy or quiet for many fits on end.
        turns = [
            [self.measured(Run("allsvm", name, {"n_jobs": n}, None, False, (8,))) for n in (2, 1)]
            for _ in range(TURNS_OF_THREADS)
        ]
        two, one = (min(results, key=lambda r: r["fit"]) for results in zip(*turns, strict=True))
        runs = {
            "allsvm, two threads": two,
            "allsvm, one thread": one,
            **{f"{lib}, 200 MB of cache": self(lib, name, **small) for lib in ("allsvm", *PEERS)},
        }
        rows = [[label, result["fit"], f"{result['memory']:.0f}"] for label, result in runs.items()]
        table(f"Cores and cache, {name}", ["run", "fit, s", "peak MB"], rows)

    def growth(self):
        runs = {n: self("allsvm", "fashion", n, False, tol=1e-3) for n in (6_000, 12_000, 30_000)}
        runs |= {20_000: self("allsvm", "fashion-20k"), 60_000: self("allsvm", "fashion")}
        rows = [[n, r["fit"], round(r["memory"]), r["vectors"]] for n, r in sorted(runs.items())]
        table("Growth with rows, fashion", ["rows", "fit, s", "peak MB", "support vectors"], rows)


def processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def main():
    sections = ["rbf", "tiny", "machines", "text", "resources", "growth"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fashion", type=Path, default=workloads.FASHION_FOLDER)
    parser.add_argument("--quick", action="store_true", help="leave out the slow workloads")
    parser.add_argument("--only", nargs="+", choices=sections)
    parser.add_argument("--workloads", nargs="+", choices=workloads.RBF, help="only these, in rbf")
    parser.add_argument("--limit", type=int, default=0, help="stop a peer's fit after this long")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments)
    print(f"{processor()}, {thread_count(None)} threads")
    for section in arguments.only or (sections[:4] if arguments.quick else sections):
        getattr(benchmark, section)()


if __name__ == "__main__":
    main()
