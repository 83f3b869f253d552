"""A fitted table encoder as JSON and plain arrays, checked on the way back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from allsvm.data import read_as
from allsvm.data.columns import MAX_CATEGORIES
from allsvm.data.table import KINDS, MAX_COLUMNS, NUMERIC_KINDS, CellRules


def pack(encoder: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    meta = {
        "scale": encoder.scale,
        "origin": encoder.origin,
        "version": encoder.rules_.version,
        "read_as": [list(pair) for pair in encoder.rules_.read_as.items()],
        "first_year": encoder.rules_.first_year and int(encoder.rules_.first_year),
        "n_features": int(encoder.n_features_in_),
        "columns": list(encoder.columns_),
        # Pairs, so that the order of the features survives a writer that sorts keys.
        "kinds": [list(pair) for pair in encoder.kinds_.items()],
        "categories": list(encoder.categories_.values()),
    }
    arrays = {"fill": encoder.fill_, "offset": encoder.offset_, "scale": encoder.scale_}
    for position, (name, terms) in enumerate(encoder.vocabularies_.items()):
        arrays[f"terms{position}"] = np.frombuffer("\n".join(terms).encode(), np.uint8)
        arrays[f"idf{position}"] = encoder.idf_[name]
    return meta, arrays


def unpack(meta: Any, arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The encoder's parameters and its fitted attributes."""
    _require(isinstance(meta, dict), "description")
    _require(meta.get("scale") in ("auto", "standard", "range", "none"), "scaling")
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

    categorical = [name for name, kind in kinds.items() if kind == "category"]
    categories = meta.get("categories")
    _require(isinstance(categories, list) and len(categories) == len(categorical), "categories")
    _require(all(_are_distinct_strings(c, MAX_CATEGORIES) and c for c in categories), "categories")

    n_numeric = sum(kind in NUMERIC_KINDS for kind in kinds.values())
    n_divisors = width if not kinds and meta["scale"] in ("standard", "range") else n_numeric
    fitted = {
        "rules_": rules,
        "columns_": columns,
        "n_features_in_": width,
        "kinds_": kinds,
        "categories_": dict(zip(categorical, categories, strict=True)),
        "fill_": _floats(arrays, "fill", n_numeric),
        "offset_": _floats(arrays, "offset", n_numeric),
        "scale_": _floats(arrays, "scale", n_divisors),
        "vocabularies_": {},
        "idf_": {},
    }
    _require((fitted["scale_"] > 0).all(), "scale")
    for position, name in enumerate(name for name, kind in kinds.items() if kind == "text"):
        packed = np.asarray(arrays.get(f"terms{position}"))
        _require(packed.dtype == np.uint8 and packed.ndim == 1, "terms")
        fitted["idf_"][name] = _floats(arrays, f"idf{position}", int((packed == 10).sum()) + 1)
        fitted["vocabularies_"][name] = terms = packed.tobytes().decode().split("\n")
        _require(len(set(terms)) == len(terms), "terms")
    parameters = {"scale": meta["scale"], "kinds": kinds or None, "origin": meta.get("origin")}
    return parameters | {"read_as": rules.read_as or None, "first_year": rules.first_year}, fitted


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"the table encoder has invalid {part}")


def _are_pairs(pairs: Any) -> bool:
    return isinstance(pairs, list) and all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs
    )


def _are_distinct_strings(values: Any, most: int) -> bool:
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
