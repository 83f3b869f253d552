"""What is minimised, and how scores become a class."""

from allsvm.machines.base import MAX_CLASSES, Classes, Machine, Part
from allsvm.machines.binary import KSVCR, NuOneVsOne, OneVsOne, OneVsRest, OutputCodes
from allsvm.machines.decoders import Argmax, CodeLoss, Decoder, Values, Votes
from allsvm.machines.joint import CrammerSinger, LeeLinWahba, RobustLP, Unified
from allsvm.machines.one_class import EpsilonRegression, NuRegression, OneClass
from allsvm.machines.table import Codes, Table, own_minus_rival, rivals

__all__ = [
    "KSVCR",
    "MAX_CLASSES",
    "NAMES",
    "Argmax",
    "Classes",
    "CodeLoss",
    "Codes",
    "CrammerSinger",
    "Decoder",
    "EpsilonRegression",
    "LeeLinWahba",
    "Machine",
    "NuOneVsOne",
    "NuRegression",
    "OneClass",
    "OneVsOne",
    "OneVsRest",
    "OutputCodes",
    "Part",
    "RobustLP",
    "Table",
    "Unified",
    "Values",
    "Votes",
    "own_minus_rival",
    "resolve",
    "rivals",
]

_BY_NAME: dict[str, Machine] = {
    "unified": Unified(),
    "weston-watkins": Unified(0.5, 0.0, 2.0),
    "vapnik": Unified(0.5, 0.0, 1.0),
    "guermeur": Unified(0.0, 0.5, 1.0),
    "bredensteiner-bennett": Unified(0.5, 0.5, 1.0),
    "bayes": Unified(0.5, 0.0, None),
    "crammer-singer": CrammerSinger(),
    "lee-lin-wahba": LeeLinWahba(),
    "ovr": OneVsRest(),
    "ecoc": OutputCodes(),
    "ovo": OneVsOne(),
    "k-svcr": KSVCR(),
    "k-rlp": RobustLP(joint=False),
    "m-rlp": RobustLP(joint=True),
}
NAMES = tuple(_BY_NAME)


def resolve(machine: str | Machine) -> Machine:
    """The machine with this name, or the object itself."""
    if isinstance(machine, Machine):
        return machine
    if machine not in NAMES:
        raise ValueError(f"Unknown machine {machine!r}. Choose from {', '.join(NAMES)}.")
    return _BY_NAME[machine]
