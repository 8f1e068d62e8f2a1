"""The linearised equation of a PDE on one tensor mesh: splines in space, and Radau steps in time if there is one."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from ucde.neural.error.cells import gauss, radau
from ucde.neural.error.field import ErrorField, grid_points, terms_at
from ucde.neural.error.sources import resolve_sources
from ucde.neural.error.splines import SplineAxis
from ucde.neural.relations import Relations, compiled
from ucde.neural.solution import Solution
from ucde.problems.symbols import Term

STEP = radau(3)
DENSE_FILL = 0.015  # a matrix this full factors faster as a dense one


def _factor(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    norms = np.abs(matrix).max(axis=1).toarray().ravel()
    scaled = sparse.diags_array(1 / norms) @ matrix
    if matrix.shape[0] != matrix.shape[1]:  # a system whose conditions are fewer than its unknowns' orders
        normal = splu(sparse.csc_array(scaled @ scaled.T + 1e-14 * sparse.eye_array(len(norms))))
        return lambda right: scaled.T @ normal.solve(right / norms)
    if matrix.nnz > DENSE_FILL * len(norms) ** 2 and len(norms) > 1500:
        dense = linalg.lu_factor(scaled.toarray(order="F"), overwrite_a=True, check_finite=False)
        return lambda right: linalg.lu_solve(dense, right / norms, check_finite=False)
    factors = splu(sparse.csc_array(scaled))
    return lambda right: factors.solve(right / norms)


class _Rows:
    """Relations on a grid. Arrays are (..., steps, points of a step), with time slowest within a step."""

    def __init__(
        self, mesh: "TensorMesh", relations: Relations, grid: list[np.ndarray], is_initial: bool = False
    ) -> None:
        self.mesh, self.relations, self.is_initial = mesh, relations, is_initial
        ordered = grid_points([grid[axis] for axis in mesh.axes], mesh.uncertain)
        points = ordered[:, [*np.argsort(mesh.axes), *range(len(grid), ordered.shape[1])]]
        terms = terms_at(mesh.solution, relations, points)
        steps = 1 if is_initial else len(mesh.steps)
        self.points = points.reshape(steps, -1, points.shape[1])
        self.terms, self.residuals, self.slopes = (
            part.reshape(len(part), steps, -1) for part in (terms, *relations.linearise(points, terms))
        )
        self.sampled = self.residuals  # at the nodes, where `residuals` may come to hold projections
        self.in_space = [mesh.in_space(term, grid) for term in relations.terms]

    def term_matrix(self, column: int, step: int) -> sparse.coo_array:
        return self.mesh.term_matrix(self.relations.terms[column], self.in_space[column], step, self.is_initial)

    def linearised(self, step: int) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Matrices from a step's coefficients to the terms, and from the terms to the residuals."""
        to_terms = sparse.vstack([self.term_matrix(column, step) for column in range(len(self.in_space))], format="csr")
        count = self.slopes.shape[-1]
        rows, columns = (
            index[:, None] * count + np.arange(count) for index in (self.relations.rows, self.relations.columns)
        )
        shape = (self.relations.count * count, to_terms.shape[0])
        return to_terms, sparse.csr_array((self.slopes[:, step].ravel(), (rows.ravel(), columns.ravel())), shape)

    def left_out(self, step: int, error_terms: np.ndarray) -> np.ndarray:
        """The residual that remains once the error is added to the solution."""
        terms = self.terms[:, step] + error_terms.reshape(len(self.terms), -1)
        remainder = (
            self.relations.linearise(self.points[step], terms)[0] + self.residuals[:, step] - self.sampled[:, step]
        )
        return np.where(np.isfinite(remainder), remainder, self.residuals[:, step]).ravel()


class _Step:
    """One factored system. It finds the coefficients `free`, given the others."""

    def __init__(self, groups: list[_Rows], step: int, free: np.ndarray) -> None:
        self.groups, self.step, self.free = groups, step, free
        self.to_terms, slopes = zip(*(group.linearised(step) for group in groups))
        self.matrix = sparse.vstack([slope @ to_terms for slope, to_terms in zip(slopes, self.to_terms)], format="csr")
        self.inverse = _factor(self.matrix[:, free])

    def serves(self, step: int) -> bool:
        steps = self.groups[0].mesh.steps
        same = (np.array_equal(group.slopes[:, step], group.slopes[:, self.step]) for group in self.groups)
        return abs(steps[step] / steps[self.step] - 1) < 1e-9 and all(same)

    def solve(self, coefficients: np.ndarray, forcing: np.ndarray) -> None:
        coefficients[self.free] = 0
        coefficients[self.free] = -self.inverse(forcing + self.matrix @ coefficients)

    def advance(self, step: int, first: np.ndarray, second: np.ndarray) -> None:
        """Fill in the coefficients of the error and of its second-order part."""
        self.solve(first, np.concatenate([group.residuals[:, step].ravel() for group in self.groups]))
        if not all(group.relations.is_linear for group in self.groups) or second.any():
            parts = [group.left_out(step, to_terms @ first) for group, to_terms in zip(self.groups, self.to_terms)]
            self.solve(second, np.concatenate(parts))


class TensorMesh:
    """A step's coefficients are, for each unknown, (its state at the step's start, then its stages) x splines.

    The edges along `time` run away from the initial conditions. A steady problem is one step with one stage.
    """

    def __init__(
        self,
        solution: Solution,
        edges: list[np.ndarray],
        time: int | None,
        nodes: int,
        uncertain: np.ndarray,
        sizes: np.ndarray,
    ) -> None:
        problem = solution.problem
        self.solution, self.time, self.uncertain, self.sizes = solution, time, uncertain, sizes
        self.space = [axis for axis in range(len(edges)) if axis != time]
        self.axes = self.space if time is None else [time, *self.space]
        schemes = [STEP if axis == time else gauss(nodes) for axis in range(len(edges))]
        self.edges, self.schemes = edges, schemes
        self.grid = [scheme.points(axis_edges) for scheme, axis_edges in zip(schemes, edges)]
        self.weights = [np.abs(np.diff(e)[:, None] * scheme.weights).ravel() for scheme, e in zip(schemes, edges)]
        self.steps = np.ones(1) if time is None else np.diff(edges[time])
        self.splines = [
            {a: SplineAxis(edges[a], orders[a], nodes) for a in self.space} for orders in problem.orders.tolist()
        ]
        self.time_orders = [0 if time is None else int(orders[time]) for orders in problem.orders]
        self.widths = [int(np.prod([spline.size for spline in splines.values()])) for splines in self.splines]
        self.stages = 1 if time is None else len(STEP.nodes)
        self.starts = np.cumsum(
            [0, *((order + self.stages) * width for order, width in zip(self.time_orders, self.widths))]
        )
        self.is_state = np.concatenate(
            [
                np.repeat([True, False], [order * width, self.stages * width])
                for order, width in zip(self.time_orders, self.widths)
            ]
        )

    def in_space(self, term: Term, grid: list[np.ndarray]) -> sparse.coo_array:
        factors = (
            spline.matrix(
                np.array([term.at.position]) if term.at and term.at.axis == axis else grid[axis], term.orders[axis]
            )
            for axis, spline in self.splines[term.unknown].items()
        )
        return sparse.coo_array(reduce(sparse.kron, factors) * self.sizes[term.unknown])

    def _in_time(self, unknown: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        """`Scheme.derivatives` for a step of this length."""
        order = self.time_orders[unknown]
        at_nodes, at_end = STEP.derivatives(order)
        powers = self.steps[step] ** np.r_[:order, [order] * self.stages]
        derivatives = self.steps[step] ** np.arange(order + 1)
        return at_nodes * powers / derivatives[:, None, None], at_end * powers / derivatives[:-1, None]

    def term_matrix(
        self, term: Term, in_space: sparse.coo_array, step: int, at_start: bool = False
    ) -> sparse.coo_array:
        if self.time is None:
            in_time = np.ones((1, 1))
        elif at_start:
            in_time = np.eye(1, self.time_orders[term.unknown], term.orders[self.time])
        else:
            in_time = self._in_time(term.unknown, step)[0][term.orders[self.time]]
        block = sparse.kron(in_time, in_space, format="coo")
        return sparse.coo_array(
            (block.data, (block.row, block.col + self.starts[term.unknown])), (block.shape[0], self.starts[-1])
        )

    def _condition_rows(self) -> list[_Rows]:
        """Each side takes the edges that it shares with later axes, which makes the system square."""
        problem, groups = self.solution.problem, []
        for condition in problem.conditions:
            place, grid = condition.places[0], list(self.grid)
            owner = max(condition.terms, key=lambda term: term.orders[place.axis]).unknown
            for axis in self.axes[self.axes.index(place.axis) + 1 :]:
                grid[axis] = self.splines[owner][axis].interpolation_points
            grid[place.axis] = np.array([place.position])
            groups.append(_Rows(self, compiled(problem, (condition,)), grid, is_initial=place.axis == self.time))
        return groups

    def solve(self) -> tuple[ErrorField, np.ndarray]:
        """The error and the residual on the grid."""
        problem, value_terms = self.solution.problem, self.solution.windows[0].value_terms
        equations = _Rows(self, compiled(problem, problem.equations), self.grid)
        unresolved = self._resolve_sources(equations)
        conditions = self._condition_rows()
        groups = [equations, *(group for group in conditions if not group.is_initial)]
        coefficients = np.zeros((2, self.starts[-1]))
        if self.time is not None:
            _Step([group for group in conditions if group.is_initial], 0, self.is_state).advance(0, *coefficients)
        terms = [
            value.derivative(axis, order)
            for value, orders in zip(value_terms, problem.orders.tolist())
            for axis, highest in enumerate(orders)
            for order in range(1, highest + 1)
        ]
        terms = [*value_terms, *terms]
        in_space = [sparse.csr_array(self.in_space(term, self.grid)) for term in terms]
        results = np.full((2, len(terms), *equations.residuals.shape[1:]), np.nan)
        system, response = None, 0.0
        for step in range(len(self.steps)):
            if not all(np.isfinite(group.slopes[:, step]).all() for group in groups):
                break
            if system is None or not system.serves(step):
                system = _Step(groups, step, ~self.is_state)
            system.advance(step, *coefficients)
            in_time = [self._finish_step(unknown, step, coefficients) for unknown in range(len(value_terms))]
            for row, (term, to_values) in enumerate(zip(terms, in_space)):
                at_nodes = in_time[term.unknown][0 if self.time is None else term.orders[self.time]]
                results[:, row, step] = (to_values @ at_nodes.reshape(-1, at_nodes.shape[-1]).T).T.reshape(2, -1)
        if self.time is None and system:
            response = self._response(system, equations)
        values = self.solution.values(equations.points.reshape(-1, equations.points.shape[-1])).T
        grid = [np.sort(nodes) for nodes in self.grid]
        weights = [weights[np.argsort(nodes)] for weights, nodes in zip(self.weights, self.grid)]
        values, error, second_order = map(self._on_grid, (values, *results[:, : len(values)]))
        doubt = (unresolved * self.sizes).reshape(-1, *[1] * len(grid))
        signed = list(self.edges), terms, self._on_grid(results.sum(axis=0))
        field = ErrorField(grid, weights, values, error, second_order, doubt, response, *signed)
        return field, self._on_grid(equations.residuals)

    def _finish_step(self, unknown: int, step: int, coefficients: np.ndarray) -> np.ndarray:
        """An unknown's splines at the step's nodes, for each derivative in time. Its state moves on to the end."""
        block = coefficients[:, self.starts[unknown] : self.starts[unknown + 1]].reshape(2, -1, self.widths[unknown])
        if self.time is None:
            return block[None]
        to_nodes, to_end = self._in_time(unknown, step)
        at_nodes, block[:, : len(to_end)] = to_nodes[:, None] @ block, to_end @ block
        return at_nodes

    def _resolve_sources(self, equations: _Rows) -> float:
        def residuals_at(points: np.ndarray) -> np.ndarray:
            points = np.hstack([points, np.tile(self.uncertain, (len(points), 1))])
            return equations.relations.linearise(points, terms_at(self.solution, equations.relations, points))[0]

        equations.residuals = equations.residuals.copy()
        on_grid = equations.residuals.reshape(-1, *(len(self.grid[axis]) for axis in self.axes))
        on_grid = on_grid.transpose(0, *(1 + np.argsort(self.axes)))
        return resolve_sources(self.solution, self.uncertain, self.edges, self.schemes, residuals_at, on_grid)

    def _response(self, system: _Step, equations: _Rows) -> float:
        lengths = np.ptp(self.solution.problem.domain, axis=1)
        natural = np.median(equations.relations.magnitudes(equations.slopes[:, 0], self.sizes, lengths), axis=1)
        wave = np.cos(1 + equations.points[0, :, : len(lengths)] @ (np.sqrt(2 + np.arange(len(lengths))) / lengths))
        forcing, coefficients = np.zeros(system.matrix.shape[0]), np.zeros(self.starts[-1])
        forcing[: natural.size * wave.size] = np.outer(natural, wave).ravel()
        system.solve(coefficients, forcing)
        return float(np.abs(coefficients).max())

    def _on_grid(self, array: np.ndarray) -> np.ndarray:
        """With the axes in the problem's order, each ascending."""
        shaped = array.reshape(len(array), *(len(self.grid[axis]) for axis in self.axes))
        shaped = shaped.transpose(0, *(1 + np.argsort(self.axes)))
        return np.flip(shaped, self.time + 1) if self.time is not None and self.steps[0] < 0 else shaped
