"""From an estimator or a pipeline to its plain parts, and back."""

from collections.abc import Iterator
from dataclasses import replace
from inspect import getattr_static
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from allsvm import svm
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.input_checks import check_parameters
from allsvm.estimators.svc import SVC
from allsvm.modelfile.parts import OWN_SVC, Parts, PlainEstimator
from allsvm.modelfile.steps import STEPS, output_of, with_output
from allsvm.runtime.archive import require
from allsvm.runtime.messages import listed, shown

ESTIMATORS = {OWN_SVC: SVC} | {f"svm.{kind.__name__}": kind for kind in svm.ESTIMATORS}
_PRIVATE_PARTS = ("_support", "_sigmoids")
_ANSWERS = ("predict", "decision_function", "predict_proba")
_LATER_PARTS: dict[str, Any] = {"costs_": None, "grades_": None}  # Earlier files lack them.


def parts_of(model: Any, with_region: bool = False) -> Parts:
    """Raises InputError, by name, for a step or an estimator that has no plain form."""
    *before, (last_name, last) = _flattened(model, None)
    parts = Parts(plain_estimator(last))
    if with_region and (region := getattr(last, "familiar_region_", None)) is not None:
        parts.estimator.fitted["familiar_region_"] = region
    for position, (name, step) in enumerate(before):
        if step is None or (isinstance(step, str) and step == "passthrough"):
            parts.skipped[position] = name
            continue
        if type(step) is TableEncoder and not parts.names:
            check_is_fitted(step, "encoding_")
            parts = replace(
                parts, encoding=step.encoding_, origin=step.origin, output=output_of(step)
            )
        elif type(step) in STEPS.values():
            check_is_fitted(step, "n_features_in_")
            parts.steps.append(step)
        else:
            raise InputError(
                f"The step {shown(name)}, a {_name_of(step)}, is not supported. A pipeline may "
                f"begin with an allsvm.TableEncoder, and then have scikit-learn's "
                f"{', '.join(STEPS)}. To export other steps, see allsvm.register_skl2onnx."
            )
        parts.names.append(name)
    return parts if last_name is None else replace(parts, names=[*parts.names, last_name])


def _flattened(model: Any, name: Any) -> Iterator[tuple[Any, Any]]:
    """Its named steps, with a search's best estimator for the search. Inner names get a prefix."""
    if isinstance(model, Pipeline):
        for own, step in model.steps:
            yield from _flattened(step, own if name is None else f"{name}.{own}")
    elif hasattr(model, "best_estimator_"):
        yield from _flattened(model.best_estimator_, name)
    else:
        yield name, model


def _name_of(step: Any) -> str:
    """With its module where the bare name would pass for a class that is supported."""
    kind = type(step)
    known = {*STEPS, *(each.__name__ for each in ESTIMATORS.values())}
    return f"{kind.__module__}.{kind.__name__}" if kind.__name__ in known else kind.__name__


def plain_estimator(estimator: Any) -> PlainEstimator:
    if hasattr(estimator, "fit"):
        check_is_fitted(estimator)
    name = next((name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind)), None)
    if name is None:
        raise InputError(
            "The model must end in allsvm's SVC or one of allsvm.svm, or in a search that has "
            f"refitted one; found {_name_of(estimator)}."
        )
    was_callable = (
        estimator.model_.kernel.function or vars(estimator).get("_rows_of_fit") is not None
    )
    if was_callable or callable(getattr(estimator, "kernel", None)):
        raise InputError(
            "A callable kernel cannot be saved or exported, as those files hold no code. "
            'Use a built-in kernel, or kernel="precomputed".'
        )
    kind = ESTIMATORS[name]
    if own := [each for each in _ANSWERS if _overrides(type(estimator), kind, each)]:
        raise InputError(
            f"{type(estimator).__name__} has its own {listed(own)}, which would be lost, as these "
            "files hold no code. Move that work to a pipeline's steps, or pickle the model."
        )
    parameters = {each: getattr(estimator, each) for each in kind().get_params(deep=False)}
    fitted = {part: value for part, value in vars(estimator).items() if _is_fitted(part, kind)}
    return PlainEstimator(name, parameters, fitted)


def _overrides(subclass: type, kind: type, method: str) -> bool:
    return getattr_static(subclass, method, None) is not getattr_static(kind, method, None)


def model_of(parts: Parts) -> Any:
    """The inverse of `parts_of`."""
    estimator = estimator_of(parts.estimator)
    if not parts.names:
        return estimator
    first = []
    if parts.encoding is not None:
        first.append(with_output(TableEncoder.of(parts.encoding, parts.origin), parts.output))
    steps = list(zip(parts.names, [*first, *parts.steps, estimator], strict=True))
    for position, name in sorted(parts.skipped.items()):
        steps.insert(position, (name, "passthrough"))
    return Pipeline(steps)


def estimator_of(plain: PlainEstimator) -> Any:
    """Raises ValueError or TypeError for a parameter or an attribute that it cannot have."""
    kind = ESTIMATORS[plain.kind]
    estimator = kind(**plain.parameters)
    if plain.is_own:
        check_parameters(estimator)
    else:
        estimator._check_parameters()
    fitted = (_LATER_PARTS if plain.is_own else {}) | plain.fitted
    estimator.familiar_region_ = fitted.pop("familiar_region_", None)
    require(all(_is_fitted(name, kind) for name in fitted), "it has an unknown attribute")
    estimator.__dict__.update(fitted)
    return estimator


def _is_fitted(name: str, kind: type) -> bool:
    is_public = name.endswith("_") and not name.startswith("_") and not hasattr(kind, name)
    return is_public or (name in _PRIVATE_PARTS and kind is not SVC)
