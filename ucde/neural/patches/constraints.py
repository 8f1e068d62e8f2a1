"""The conditions that fix a PDE's numbers, on one cover of patches."""

import numpy as np
import sympy
from torch import Tensor

from ucde.errors import NOT_UNIQUE, SolveError
from ucde.neural.domain.cover import Cover
from ucde.neural.domain.space import Space
from ucde.neural.patches.basis import Basis
from ucde.neural.patches.field import Field
from ucde.problems.compiled import evaluate
from ucde.problems.functionals import Reading, Total
from ucde.problems.symbols import terms_in

STEP = 1e-6  # of the coefficients, for a slope by differences


class Constraints:
    """Of a multiple eigenvalue, the eigenfunction must also stay orthogonal to its `partners`."""

    def __init__(self, space: Space, cover: Cover, basis: Basis, partners: Field | None = None) -> None:
        self.problem, self.cover, self.basis = space.problem, cover, basis
        residuals = [each.residual for each in self.problem.constraints]
        totals, readings = (
            list({part for each in residuals for part in each.atoms(kind)}) for kind in (Total, Reading)
        )
        self.totals, self.readings = (sorted(each, key=sympy.default_sort_key) for each in (totals, readings))
        marks = {part: sympy.Symbol(f"m{index}") for index, part in enumerate([*self.totals, *self.readings])}
        self.residuals, self.marks = [each.xreplace(marks) for each in residuals], list(marks.values())
        self.terms = terms_in(total.args[0] for total in self.totals)
        sets = cover.insides(basis.nodes_per_axis, is_exact=True)
        patches = np.concatenate([each.patches[0].repeat(each.weights.shape[1]) for each in sets])
        positions = np.concatenate([each.positions[0].reshape(-1, basis.axes) for each in sets])
        shares = np.concatenate([each.weights.ravel() for each in sets])
        self.patches, self.positions = patches[shares > 0], positions[shares > 0]
        self.volumes = shares[shares > 0] * (2 * cover.half_widths[self.patches]).prod(axis=1)
        self.partners: tuple[Tensor, ...] = ()
        if partners:
            carried = Field.nearest(partners.values, cover, basis).coefficients
            self.partners = carried.split(len(self.problem.unknowns), dim=1)
        self.others = [self.weighted(each) for each in self.partners]

    def weighted(self, coefficients: Tensor) -> np.ndarray:
        """Values whose dot products are integrals."""
        values = Field(self.cover, self.basis, coefficients).values(self.positions, self.patches)
        return (values * np.sqrt(self.volumes)).ravel()

    def read(self, coefficients: Tensor) -> np.ndarray:
        """All that the constraints need of a field, which is linear in it."""
        field = Field(self.cover, self.basis, coefficients)
        inside = field.evaluate(self.positions, self.terms, self.patches).ravel() if self.terms else np.empty(0)
        at_points = [field.evaluate(np.array([each.coordinates], float), [each.term])[0, 0] for each in self.readings]
        overlaps = np.array(self.others) @ self.weighted(coefficients) if self.others else []
        return np.r_[inside, at_points, overlaps]

    def misses(self, read: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        problem, size = self.problem, len(self.terms) * len(self.volumes)
        parameters = np.r_[problem.parameter_values()[: -len(numbers)], numbers]
        inside, at_points, overlaps = np.split(read, [size, size + len(self.readings)])
        symbols = [*problem.variable_symbols, *problem.parameter_symbols, *(term.symbol for term in self.terms)]
        values = [*self.positions.T, *parameters, *inside.reshape(-1, len(self.volumes))]
        totals = self.volumes @ evaluate([total.args[0] for total in self.totals], symbols, values)
        known = [*parameters, *totals, *at_points]
        return np.r_[evaluate(self.residuals, [*problem.parameter_symbols, *self.marks], known), overlaps]

    def weights(
        self, point: Tensor, numbers: np.ndarray, newton: Tensor, borders: Tensor, steps: np.ndarray
    ) -> np.ndarray:
        """The w with which point - newton - w borders meets them to first order, as the numbers rise by w."""
        size, read = float(point.norm()), self.read(point)

        def slope(direction: Tensor, moves: np.ndarray, longest: float) -> np.ndarray:
            length = float(direction.norm())
            step = min(STEP * (size or length) / length if length else 1.0, longest)
            along = step * self.read(direction)
            ahead, behind = (self.misses(read - sign * along, numbers + sign * step * moves) for sign in (1, -1))
            return (ahead - behind) / (2 * step)

        moves, longest = np.eye(len(borders), len(numbers)), np.r_[steps, np.full(len(self.partners), np.inf)]
        matrix = np.column_stack(list(map(slope, borders, moves, longest)))
        misses = self.misses(read, numbers) + slope(newton, 0 * numbers, np.inf)
        try:
            return np.linalg.solve(matrix, -misses)
        except np.linalg.LinAlgError:
            raise SolveError(
                f"{NOT_UNIQUE} near the start: a change of the numbers leaves their conditions as they are; start from "
                "other values, or give a `guess`"
            ) from None
