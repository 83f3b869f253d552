"""scikit-learn's steps in an ONNX graph. skl2onnx converts those that it gets right."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MaxAbsScaler, Normalizer

from allsvm.errors import InputError
from allsvm.modelfile.onnx_graph import GraphArray
from allsvm.modelfile.steps import imputed_columns


def transformed(step: Any, X: GraphArray) -> GraphArray:
    if isinstance(step, SimpleImputer):
        return _imputed(step, X)
    if isinstance(step, Normalizer):
        return _normalised(step.norm, X)
    if isinstance(step, PCA):  # `transform` keeps a whitened component from a division by zero.
        step, variances = copy(step), step.explained_variance_
        step.explained_variance_ = np.maximum(variances, np.finfo(variances.dtype).eps ** 2)
    graph = X.graph
    example = np.zeros((1, step.n_features_in_), graph.dtype)
    # `Scaler` is no core operator.
    X = graph.include(
        to_onnx(step, example, target_opset=graph.opset, black_op={"Scaler"}).graph, X
    )
    # skl2onnx overlooks this scaler's `clip`.
    return X.clip(-1, 1) if isinstance(step, MaxAbsScaler) and vars(step).get("clip") else X


def _imputed(imputer: SimpleImputer, X: GraphArray) -> GraphArray:
    """skl2onnx's has only float32, adds no marks and drops no empty column."""
    graph, missing = X.graph, imputer.missing_values
    if isinstance(missing, str):
        raise InputError(
            f"A SimpleImputer with missing_values={missing!r} cannot be exported to ONNX, whose "
            "input is numbers. Fit it on numbers, with NaN for a missing one."
        )
    is_missing = X.is_nan() if pd.isna(missing) else graph("Equal", X, float(missing))
    kept, marked = imputed_columns(imputer)
    filled = graph("Where", is_missing, imputer.statistics_.astype(float), X).columns(kept)
    if not len(marked):
        return filled
    return graph("Concat", filled, graph.as_number(is_missing).columns(marked), axis=1)


def _normalised(norm: str, X: Any) -> GraphArray:
    """skl2onnx's makes NaN of a row of zeros, and has no "max" in float64."""
    if norm == "l2":
        size = np.sqrt((X * X).sum(axis=1, keepdims=True))
    else:
        size = (abs(X).sum if norm == "l1" else abs(X).max)(axis=1, keepdims=True)
    is_zero = X.graph("Less", size, 10 * np.finfo(float).eps)  # as `transform` takes it
    return X / X.graph("Where", is_zero, 1.0, size)
