"""What is minimised, and how scores become a class."""

from allsvm.machines.base import MAX_CLASSES, Classes, Machine, Part
from allsvm.machines.binary import KSVCR, NuOneVsOne, OneVsOne, OneVsRest, Ordinal, OutputCodes
from allsvm.machines.decoders import Argmax, CodeLoss, Decoder, Values, Votes
from allsvm.machines.joint import CrammerSinger, RobustLP, Unified
from allsvm.machines.losses import LOSSES
from allsvm.machines.one_class import EpsilonRegression, NuRegression, OneClass
from allsvm.machines.sum_to_zero import ADM, ATM, ATS, MMR, LeeLinWahba, Reinforced
from allsvm.machines.table import NO_RIVAL, Codes, Table, own_minus_rival, rivals

__all__ = [
    "ADM",
    "ATM",
    "ATS",
    "KSVCR",
    "LOSSES",
    "MAX_CLASSES",
    "MMR",
    "NAMES",
    "NO_RIVAL",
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
    "Ordinal",
    "OutputCodes",
    "Part",
    "Reinforced",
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
    "ats": ATS(),
    "atm": ATM(),
    "adm": ADM(),
    "mmr": MMR(),
    "reinforced": Reinforced(),
    "ovr": OneVsRest(),
    "ecoc": OutputCodes(),
    "ordinal": Ordinal(),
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
