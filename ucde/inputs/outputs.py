"""Unknowns that are only formulas of the others, such as a measured L = log(A/V).

A network would spend its whole budget on such a formula's steep parts, so it learns the others and this adds the rest.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import sympy

from ucde.functions import Functions, value_terms
from ucde.marginals import Array, Normal
from ucde.posterior import Posterior, State
from ucde.problems.build import build_problem
from ucde.problems.compiled import evaluate
from ucde.problems.complex_values import complex_names
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term, terms_in, total_derivative
from ucde.storage import pack, unpack


def output_equations(problem: Problem) -> dict[int, int]:
    """By each output's index, the equation that gives it. It occurs nowhere else, and that equation is linear in it."""
    if (
        problem.source.get("definitions") or problem.anchors
    ):  # they may name an output, and could not be read without it
        return {}
    if problem.hidden or complex_names(problem.unknowns):  # their equations have no text of their own
        return {}
    relations = (*problem.equations, *problem.conditions)
    uses = Counter(term.unknown for relation in relations for term in relation.terms)
    found = {}
    for number, equation in enumerate(problem.equations):
        if any(any(term.orders) for term in equation.terms):
            continue
        for term in equation.terms:
            if uses[term.unknown] == 1 and _is_linear_in(equation.residual, term.symbol):
                found[term.unknown] = number
                break
    return found


def _is_linear_in(residual: sympy.Expr, symbol: sympy.Symbol) -> bool:
    part = residual.as_independent(symbol, as_Add=True)[1]
    return (part / symbol).is_number


def without(problem: Problem, outputs: dict[int, int]) -> Problem:
    unknowns = [name for index, name in enumerate(problem.unknowns) if index not in outputs]
    equations = [each.text for number, each in enumerate(problem.equations) if number not in outputs.values()]
    guess = {name: text for name, text in (problem.source.get("guess") or {}).items() if name in unknowns}
    changes = {"unknowns": unknowns, "equations": equations, "guess": guess, "data": None, "quantities": None}
    return build_problem({**problem.source, **changes})


@dataclass(eq=False)
class WithOutputs(Posterior):
    """A bundle of the problem `without` its outputs, as one of the whole problem."""

    kind: ClassVar[str] = "outputs"
    problem: Problem
    outputs: dict[int, int]
    network: Posterior

    def __post_init__(self) -> None:
        problem, self.report = self.problem, self.network.report
        self.learned = [index for index in range(len(problem.unknowns)) if index not in self.outputs]
        symbols = [Term(index, (0,) * len(problem.variables)).symbol for index in range(len(problem.unknowns))]
        self.arguments = [*problem.variable_symbols, *problem.parameter_symbols, *(symbols[i] for i in self.learned)]
        self.formulas = [_solved(problem.equations[row].residual, symbols[i]) for i, row in self.outputs.items()]

    def _completed(self, points: Array, values: Array) -> Array:
        """Every unknown along the last axis, from those that the network has learned."""
        count = len(self.problem.variables)
        parameters = self.problem.parameter_values(points[:, count:])
        known = [*points[:, :count].T, *parameters.T, *np.moveaxis(values, -1, 0)]
        completed = np.empty((*values.shape[:-1], len(self.problem.unknowns)))
        completed[..., self.learned] = values
        completed[..., list(self.outputs)] = evaluate(self.formulas, self.arguments, known)
        return completed

    def marginals(self, points: Array) -> Normal:
        """The changes that each unknown's error makes are added, which is safe for any correlation among them."""
        belief = self.network.marginals(points)
        mean = self._completed(points, belief.mean)
        std = np.zeros_like(mean)
        for column in range(len(self.learned)):
            step = np.zeros_like(belief.std)
            step[:, column] = belief.std[:, column]
            with np.errstate(invalid="ignore"):
                up, down = (np.abs(self._completed(points, belief.mean + sign * step) - mean) for sign in (1, -1))
            std += np.maximum(up, down)
        std[..., self.learned] = belief.std
        return Normal(mean, np.where(np.isnan(std), np.inf, std))

    def first_stage(self, points: Array) -> Array:
        values = self.network.first_stage(points)
        assert values is not None
        return self._completed(points, values)

    def functions(self, count: int, seed: int) -> Functions:
        learned = self.network.functions(count, seed)

        def derivatives(points: Array, terms: Sequence[Term]) -> Array:
            formulas = list(map(self._formula, terms))
            needed, axes = terms_in(formulas), len(self.problem.variables)
            own = [Term(self.learned.index(term.unknown), term.orders) for term in needed]
            values = learned.derivatives(points, own or value_terms(self.problem)[:1])
            known = [*points[:, :axes].T, *self.problem.parameter_values(points[:, axes:]).T]
            symbols = [*self.problem.variable_symbols, *self.problem.parameter_symbols, *(t.symbol for t in needed)]
            result = evaluate(formulas, symbols, [*known, *np.moveaxis(values, -1, 0)[: len(needed)]])
            return np.broadcast_to(result, (1 + count, len(points), len(terms)))

        return replace(learned, derivatives=derivatives)

    def _formula(self, term: Term) -> sympy.Expr:
        """In terms of the learned unknowns."""
        if term.unknown not in self.outputs:
            return term.symbol
        formula = self.formulas[list(self.outputs).index(term.unknown)]
        for axis in np.repeat(range(len(term.orders)), term.orders).tolist():
            formula = total_derivative(formula, axis)
        return formula

    def state(self) -> State:
        return {"outputs": list(self.outputs.items()), "network": pack(self.network)}

    @classmethod
    def from_state(cls, problem: Problem, state: State) -> Self:
        outputs = dict(state["outputs"])
        return cls(problem, outputs, unpack(without(problem, outputs), state["network"]))


def _solved(residual: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    return -residual.xreplace({symbol: sympy.S.Zero}) / residual.diff(symbol)
