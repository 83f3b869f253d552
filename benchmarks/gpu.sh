#!/usr/bin/env bash
# On a machine with a CUDA device: the torch backend's tests, then its benchmark.
# Needs pip install ".[test,torch]". Arguments go to the benchmark, such as --fashion FOLDER.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device.")'
python -m pytest -q -rs tests/backends/test_torch.py
python benchmarks/large.py torch "$@"
