"""LIBSVM's count of votes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy import ndarray

from allsvm.machines import Votes
from allsvm.machines.winners import winners_of


@dataclass(frozen=True, eq=False)
class PlainVotes(Votes):
    """A tie goes to the first class, and an output of zero votes for its pair's second."""

    def scores(self: Any, outputs: ndarray) -> ndarray:
        first, second = self.sides
        return (outputs > 0) @ first + (outputs <= 0) @ second

    @cached_property
    def finds_sure_winners(self) -> bool:
        return Votes(self.pairs).finds_sure_winners

    def sure_winners(self, sums: ndarray, intercept: ndarray, errors: ndarray) -> ndarray:
        return winners_of(sums, intercept, errors, int(self.pairs[-1, 1]) + 1, first_wins=True)
