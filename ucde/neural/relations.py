"""Equations or conditions, compiled together with their derivatives by each term."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import sympy
import torch
from torch import Tensor

from ucde.problems.compiled import compile_expressions, evaluate
from ucde.problems.linearity import is_linear
from ucde.problems.problem import Problem, Relation
from ucde.problems.slopes import slope
from ucde.problems.symbols import normal_symbol, terms_in


def coordinates(problem: Problem, points: np.ndarray) -> list[np.ndarray]:
    """The value of each variable and each parameter at the points."""
    uncertain = dict(zip(problem.priors, points.T[len(problem.variables) :]))
    parameters = [uncertain.get(name, np.float64(value)) for name, value in problem.parameters.items()]
    return [*points.T[: len(problem.variables)], *parameters]


def at_points(problem: Problem, expressions: Sequence[sympy.Expr], points: np.ndarray) -> np.ndarray:
    """Expressions of the variables and parameters, as (expressions, points)."""
    symbols = [*problem.variable_symbols, *problem.parameter_symbols]
    return evaluate(expressions, symbols, coordinates(problem, points)).T


class Relations:
    """Slope e is the derivative of relation `rows[e]` by the term `columns[e]`."""

    def __init__(self, problem: Problem, relations: Sequence[Relation]) -> None:
        self.problem, self.count = problem, len(relations)
        self.residuals = [relation.residual for relation in relations]
        self.terms = terms_in(self.residuals)
        column_of = {term: column for column, term in enumerate(self.terms)}
        pairs = [(row, term) for row, relation in enumerate(relations) for term in relation.terms]
        self.rows = np.array([row for row, _ in pairs])
        self.columns = np.array([column_of[term] for _, term in pairs])
        self.slopes = [slope(self.residuals[row], term.symbol) for row, term in pairs]
        self.is_linear = is_linear(relations)
        self.normal_axes = [
            axis for axis in range(len(problem.variables)) if any(r.has(normal_symbol(axis)) for r in self.residuals)
        ]
        known = [*problem.variable_symbols, *problem.parameter_symbols, *map(normal_symbol, self.normal_axes)]
        self.symbols = [*known, *(term.symbol for term in self.terms)]

    def linearise(self, points: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Residuals (relations, points) and slopes (pairs, points), given the terms (terms, points)."""
        values = evaluate([*self.residuals, *self.slopes], self.symbols, [*coordinates(self.problem, points), *terms]).T
        slopes = values[self.count :]
        if not self.is_linear:  # such as the slope of sqrt(u) or |u|^1.5 at exactly 0, where the residual is fine
            slopes = np.where(~np.isfinite(slopes) & np.isfinite(values[self.rows]), 0.0, slopes)
        return values[: self.count], slopes

    def magnitudes(self, slopes: np.ndarray, sizes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """How much each residual (relations, points) changes if the unknowns vary by `sizes` over `lengths`."""
        total = np.zeros((self.count, slopes.shape[1]))
        np.add.at(total, self.rows, np.abs(slopes) * self.term_sizes(sizes, lengths)[self.columns, None])
        return total

    def term_sizes(self, sizes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        orders = np.array([term.orders for term in self.terms])
        return sizes[self.unknowns] / np.prod(np.abs(lengths) ** orders, axis=1)

    @cached_property
    def unknowns(self) -> np.ndarray:
        """The unknown of each term."""
        return np.array([term.unknown for term in self.terms])

    @cached_property
    def _torch_functions(self) -> list:
        return [compile_expressions(part, self.symbols, "torch") for part in (self.residuals, self.slopes)]

    def torch_residuals(self, arguments: Sequence[Tensor], terms: Tensor) -> Tensor:
        """Terms are (..., terms, points), and the result (..., relations, points)."""
        return torch.stack(self._torch_functions[0](*arguments, *terms.unbind(-2)), dim=-2)

    def torch_slopes(self, arguments: Sequence[Tensor], terms: Tensor) -> Tensor:
        slopes = terms.new_empty(len(self.slopes), terms.shape[-1])
        for row, value in enumerate(self._torch_functions[1](*arguments, *terms.unbind(-2))):
            slopes[row] = value
        return slopes if self.is_linear else slopes.nan_to_num_(0.0, 0.0, 0.0)


@lru_cache(maxsize=64)
def compiled(problem: Problem, relations: tuple[Relation, ...]) -> Relations:
    return Relations(problem, relations)
