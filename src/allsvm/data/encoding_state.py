"""A fitted encoding as JSON-able data and plain arrays, and back."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from allsvm.data import read_as
from allsvm.data.cells import MAX_CATEGORIES
from allsvm.data.feature_encoding import SCALINGS, FeatureEncoding
from allsvm.data.kinds import KINDS
from allsvm.data.raw_table import MAX_COLUMNS, CellRules


def state_of(
    encoding: FeatureEncoding, origin: dict[str, Any] | None
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    rules = encoding.rules
    meta = {
        "scale": encoding.scaling,
        "origin": origin,
        "version": rules.version,
        "read_as": [list(pair) for pair in rules.read_as.items()],
        "first_year": rules.first_year and int(rules.first_year),
        "n_features": int(encoding.n_features_in),
        "columns": list(encoding.columns),
        # Pairs, so that the order of the features survives a writer that sorts keys.
        "kinds": [list(pair) for pair in encoding.kinds.items()],
        "categories": list(encoding.categories.values()),
    }
    arrays = {"fill": encoding.fill, "offset": encoding.offset, "scale": encoding.scale}
    for position, (name, terms) in enumerate(encoding.vocabularies.items()):
        arrays[f"terms{position}"] = np.frombuffer("\n".join(terms).encode(), np.uint8)
        arrays[f"idf{position}"] = encoding.idf[name]
    return meta, arrays


def encoding_of(meta: Any, arrays: Mapping[str, np.ndarray]) -> FeatureEncoding:
    """The inverse of `state_of`. Raises ValueError for anything that it cannot have given."""
    _require(isinstance(meta, dict), "description")
    _require(meta.get("scale") in SCALINGS, "scaling")
    _require(isinstance(meta.get("origin"), dict | None), "origin")
    version, meanings = meta.get("version", 1), meta.get("read_as", [])
    _require(type(version) is int and 1 <= version <= CellRules.version, "version")
    _require(_are_pairs(meanings), "read_as")
    rules = CellRules(read_as.checked(dict(meanings)), version, meta.get("first_year"))
    columns, width, pairs = meta.get("columns"), meta.get("n_features"), meta.get("kinds")
    _require(_are_distinct_strings(columns, MAX_COLUMNS), "columns")
    _require(type(width) is int and 0 < width < 2**31 and len(columns) in (0, width), "width")
    _require(_are_pairs(pairs) and bool(pairs) == bool(columns), "kinds")
    _require(_are_distinct_strings([name for name, _ in pairs], MAX_COLUMNS), "kinds")
    kinds = dict(pairs)
    _require(all(kind in KINDS for kind in kinds.values()) and set(kinds) <= set(columns), "kinds")
    encoding = FeatureEncoding(meta["scale"], rules, width, columns, kinds)

    categorical = [name for name, kind in kinds.items() if kind == "category"]
    categories = meta.get("categories")
    _require(isinstance(categories, list) and len(categories) == len(categorical), "categories")
    _require(all(_are_distinct_strings(c, MAX_CATEGORIES) and c for c in categories), "categories")
    encoding.categories = dict(zip(categorical, categories, strict=True))

    n_numeric = len(encoding.numeric_columns)
    divides_a_matrix = not kinds and encoding.scaling not in ("auto", "none")
    encoding.fill = _floats(arrays, "fill", n_numeric)
    encoding.offset = _floats(arrays, "offset", n_numeric)
    encoding.scale = _floats(arrays, "scale", width if divides_a_matrix else n_numeric)
    _require((encoding.scale > 0).all(), "scale")
    for position, name in enumerate(name for name, kind in kinds.items() if kind == "text"):
        packed = np.asarray(arrays.get(f"terms{position}"))
        _require(packed.dtype == np.uint8 and packed.ndim == 1, "terms")
        n_terms = int(np.count_nonzero(packed == ord("\n"))) + 1
        encoding.idf[name] = _floats(arrays, f"idf{position}", n_terms)
        _require((encoding.idf[name] > 0).all(), "weights of terms")
        encoding.vocabularies[name] = terms = packed.tobytes().decode().split("\n")
        _require(all(map(operator.lt, terms, terms[1:])), "terms")
    return encoding


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"the table encoder has invalid {part}")


def _are_pairs(pairs: object) -> bool:
    return isinstance(pairs, list) and all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs
    )


def _are_distinct_strings(values: object, most: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) <= most
        and all(isinstance(value, str) for value in values)
        and len(set(values)) == len(values)
    )


def _floats(arrays: Mapping[str, np.ndarray], name: str, length: int) -> np.ndarray:
    array = np.asarray(arrays.get(name))
    _require(array.dtype.kind == "f" and array.shape == (length,), name)
    _require(np.isfinite(array).all(), name)
    return array.astype(np.float64)
