"""A fit's programs as SMO reads them, and each one's state as the general solver does."""

import numpy as np
from numpy import ndarray

from allsvm.machines.base import EveryPair, distinct
from allsvm.problem.program import program_of
from allsvm.problem.state import State
from allsvm.solvers.smo.pair import Pairs
from allsvm.solvers.smo.scratch import NO_CLASS
from allsvm.training.one_part import WarmStart, WarmStarts
from allsvm.training.pairs.form import PairForm
from allsvm.training.pairs.starts import PairStarts
from allsvm.training.plan import Plan


class PairPrograms:
    """`pairs` is in SMO's units, and `starts` is where each class's rows begin.

    A pair that `has_start` holds the multipliers and the intercept of its warm start, until SMO
    has been at it.
    """

    def __init__(self, plan: Plan, form: PairForm, given: WarmStarts) -> None:
        self.plan, self.form, self.given, self.part = plan, form, given, distinct(plan.parts)[0]
        labels, table = plan.targets.labels, self.part.table
        self.starts = labels.searchsorted(np.arange(labels[-1] + 2))
        self.data = (
            plan.data_at(np.arange(len(labels))) if plan.data.kernel.is_linear else plan.data
        )
        if table.n_classes == 1:
            has_two_sides = len(form.margins) - 1
            classes = np.array([[0, 0 if has_two_sides else NO_CLASS]])
            lines, n_lines = np.array([[0, has_two_sides]]), len(form.margins)
        else:
            classes = (
                plan.parts.classes if isinstance(plan.parts, EveryPair) else np.array([[0, 1]])
            )
            # A row of class y has its multiplier against rival m in line m, or m − 1 if m > y.
            lines, n_lines = np.ascontiguousarray(classes[:, ::-1] - [1, 0]), labels[-1]
        targets = np.empty((2, len(labels)))
        targets[0], targets[1] = form.margins[0], -form.margins[-1]
        if table.offsets is not None:
            targets -= table.offsets[plan.targets.rows] @ np.append(
                form.code, [0] * table.intercept_only
            )
        costs = plan.C_of(self.part) * form.squared_code * plan.targets.weights
        prices = np.full(classes.shape, table.cost.ravel())
        if isinstance(plan.parts, EveryPair) and plan.parts.costs is not None:
            prices *= plan.parts.costs[classes, classes[:, ::-1]]
        self.pairs = Pairs._make(
            (
                classes,
                lines,
                targets,
                costs,
                prices,
                np.zeros((n_lines, len(labels))),
                np.empty(len(labels) if len(classes) == 1 and plan.pool.whole is not None else 0),
                np.zeros(classes.shape),
                *np.zeros((2, len(classes)), np.int32),
                *np.zeros((5, len(classes))),
                self.part.finds_its_margin,
            )
        )
        if form.share_of_mass:
            self.pairs.masses[:] = form.share_of_mass * self._total_costs()
        self.has_start = np.zeros(len(classes), bool)
        if len(given):
            self._take_starts()

    def _total_costs(self) -> ndarray:
        """Of each pair's rows."""
        by_class = np.add.reduceat(self.pairs.costs, self.starts[:-1])
        if len(by_class) == 1:
            return by_class * self.pairs.prices[0, 0]
        return (by_class[self.pairs.classes] * self.pairs.prices).sum(axis=1)

    def objectives_at_zero(self) -> ndarray:
        """Each pair's, where its outputs are all zero."""
        pairs = self.pairs
        losses = (pairs.targets * [[1], [-1]]).clip(0) * pairs.costs
        by_side = np.add.reduceat(losses, self.starts[:-1], axis=1)[[0, 1], pairs.classes]
        return (by_side * pairs.prices).sum(axis=1, where=pairs.classes != NO_CLASS)

    def _take_starts(self) -> None:
        given, C, singles = self.given, self.plan.request.C, dict[int, WarmStart | None]()
        if not isinstance(given, PairStarts):
            singles.update(enumerate(given))
        elif np.array_equal(given.class_starts, self.starts):
            self.pairs.levels[:] = self.form.levels_of(given.write_to(self.pairs.alpha, C))
            self.has_start[:] = np.diff(given.coefficients.indptr)
            singles.update(given.others)
        for number, start in singles.items():
            if start is not None and start.shape == self._multipliers_of(number).shape:
                self._set_state(number, start.state_at(C))

    def _set_state(self, number: int, state: State) -> None:
        self.set_multipliers(number, state.alpha * self.form.squared_code)
        intercept = program_of(self.part.table).outputs_of(state.intercept)
        self.pairs.levels[number], self.has_start[number] = self.form.levels_of(intercept), True

    def _runs(self, number: int) -> list[ndarray]:
        """Views of a pair's multipliers, by class: each of shape (rows, constraints)."""
        pairs, starts = self.pairs, self.starts
        if len(pairs.classes) == 1:
            return [pairs.alpha.T]
        sides = zip(pairs.classes[number], pairs.lines[number], strict=True)
        return [pairs.alpha[line, starts[label] : starts[label + 1], None] for label, line in sides]

    def _multipliers_of(self, number: int) -> ndarray:
        return np.ascontiguousarray(np.concatenate(self._runs(number)))

    def set_multipliers(self, number: int, alpha: ndarray | None) -> None:
        """From the table's shape. None is all zero."""
        first = 0
        for run in self._runs(number):
            run[:] = 0 if alpha is None else alpha[first : first + len(run)]
            first += len(run)

    def state_of(self, number: int) -> State:
        intercept, table = self.form.intercept_of(self.pairs.levels[number]), self.part.table
        if table.codes.centred:
            intercept = program_of(table).working_of(intercept)
        return State(self._multipliers_of(number) / self.form.squared_code, intercept)

    def start_of(self, number: int, growth: float = 1.0) -> WarmStart:
        return WarmStart.of(self.state_of(number), self.plan.request.C, growth)

    def given_start(self, number: int) -> WarmStart | None:
        return self.given[number] if len(self.given) else None
