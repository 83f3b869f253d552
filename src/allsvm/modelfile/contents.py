"""A model's plain parts as the content of a file, and back."""

from dataclasses import replace
from typing import Any

from allsvm.data.encoding_state import encoding_of, state_of
from allsvm.modelfile.checks import check_fitted
from allsvm.modelfile.parts import OWN_SVC, TASKS, Parts, PlainEstimator
from allsvm.modelfile.values import Packer, unpack, unpack_all
from allsvm.runtime.archive import read_archive, reporting_damage, require, write_archive
from allsvm.runtime.atomic import FilePath


def write_parts(parts: Parts, path: FilePath) -> None:
    estimator, packer = parts.estimator, Packer()
    content: dict[str, Any] = {
        "parameters": packer.pack_all(estimator.parameters, "parameters"),
        "fitted": packer.pack_all(dict(sorted(estimator.fitted.items())), "fitted"),
    }
    if not estimator.is_own:
        content["estimator"] = estimator.kind
    if parts.names:
        content["names"] = parts.names
    if parts.skipped:
        content["skipped"] = packer.pack(parts.skipped, "skipped")
    if parts.encoding is not None:
        meta, arrays = state_of(parts.encoding, parts.origin)
        content["encoder"] = {
            "state": packer.pack(meta, "encoder"),
            "arrays": packer.pack_all(arrays, "encoder"),
            "output": parts.output,
        }
    if parts.steps:
        from allsvm.modelfile.steps import state_of_step

        content["steps"] = packer.pack([state_of_step(step) for step in parts.steps], "steps")
    write_archive(path, content, packer.arrays)


def read_parts(path: FilePath) -> Parts:
    """Raises `InputError` for a file that is cut short, altered, foreign, too new or too large."""
    content, arrays = read_archive(path)
    with reporting_damage(path):
        require(isinstance(content, dict), "it has no content")
        kind = content.get("estimator", OWN_SVC)
        require(kind in TASKS, "it names an unknown estimator")
        own = (unpack_all(content[name], arrays) for name in ("parameters", "fitted"))
        parts = Parts(
            PlainEstimator(kind, *own),
            names=content.get("names", []),
            skipped=unpack(content.get("skipped", {"dict": []}), arrays),
        )
        if "encoder" in content:
            saved = content["encoder"]
            meta = unpack(saved["state"], arrays)
            encoding = encoding_of(meta, unpack_all(saved["arrays"], arrays))
            names = parts.names or saved["steps"]  # where earlier files have them
            origin, output = meta.get("origin"), saved.get("output")
            parts = replace(parts, encoding=encoding, origin=origin, output=output, names=names)
        if "steps" in content:
            from allsvm.modelfile.steps import step_of

            parts = replace(parts, steps=list(map(step_of, unpack(content["steps"], arrays))))
        check_fitted(parts)
        return parts
