"""The linearised equation of an ODE, by Gauss collocation on a mesh that is refined until the error is resolved."""

from functools import cached_property

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import SuperLU, splu

from ucde.neural.error.cells import gauss
from ucde.neural.error.field import ErrorField, grid_points, terms_at
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.relations import compiled
from ucde.neural.solution import Solution
from ucde.problems.breaks import jumps, pulses
from ucde.problems.initial import state_terms
from ucde.problems.symbols import Term

SCHEME = gauss(7)
NODES = len(SCHEME.nodes)
CELLS_PER_WINDOW = 20  # most windows then need no second pass
TWO_POINT_CELLS = 30
RESOLUTION = 0.05  # the roughness allowed in a cell, as a share of the error around it
MAX_PASSES = 14
ENTRIES_PER_CHUNK = 4_000_000


class Linearisation:
    """On one mesh. States are scaled by `sizes` and the domain's length, and inside a cell by its width."""

    most_cells = np.inf
    _factors: tuple[SuperLU, np.ndarray] | None = None

    def __init__(self, solution: Solution, edges: np.ndarray, uncertain: np.ndarray, sizes: np.ndarray) -> None:
        problem = self.problem = solution.problem
        self.edges, self.widths, self.sizes = edges, np.diff(edges), sizes
        self.span = np.ptp(problem.domain[0])
        self.equations, self.conditions = compiled(problem, problem.equations), compiled(problem, problem.conditions)
        self.orders, self.state = problem.orders[:, 0], state_terms(problem)
        self.state_orders = np.array([term.orders[0] for term in self.state])
        self.state_sizes = sizes[[term.unknown for term in self.state]] / self.span**self.state_orders
        self.points, self.one_point = (
            grid_points([SCHEME.points(edges)], uncertain),
            grid_points([edges[:1]], uncertain),
        )
        self.all_terms = [Term(u, (n,)) for u, order in enumerate(self.orders.tolist()) for n in range(order + 1)]
        self.index_of = {term: index for index, term in enumerate(self.all_terms)}
        both = solution.evaluate(np.vstack([self.points, grid_points([edges], uncertain)]), self.all_terms)
        self.at_nodes, self.at_edges = np.split(both, [len(self.points)], axis=1)
        self.used = [self.index_of[term] for term in self.equations.terms]
        self.residuals, self.slopes = self.equations.linearise(self.points, self.at_nodes[self.used])
        self.at_places = terms_at(solution, self.conditions, self.one_point)
        self.misfits, self.condition_slopes = self.conditions.linearise(self.one_point, self.at_places)
        places = [term.at.position for term in self.conditions.terms if term.at]
        self.condition_edges = np.abs(edges[:, None] - places).argmin(axis=0)
        state_index = {term: index for index, term in enumerate(self.state)}
        self.condition_states = np.array([state_index[term.moved(None)] for term in self.conditions.terms])
        # A cell's unknowns: the state at its start, then each unknown's highest derivative at the nodes.
        count, starts = len(self.state), np.cumsum(self.orders) - self.orders
        self.columns = [
            np.r_[a : a + m, count + u * NODES : count + (u + 1) * NODES]
            for u, (a, m) in enumerate(zip(starts, self.orders))
        ]
        self.patterns = {order: SCHEME.derivatives(order) for order in set(self.orders.tolist())}
        self.to_end = np.zeros((count, count + len(sizes) * NODES))
        for a, m, columns in zip(starts, self.orders, self.columns):
            self.to_end[a : a + m, columns] = self.patterns[m][1]

    @property
    def is_linear(self) -> bool:
        return self.equations.is_linear and self.conditions.is_linear

    def residuals_at(self, terms: np.ndarray) -> np.ndarray:
        return self.equations.linearise(self.points, terms[self.used])[0]

    def unseen(self) -> np.ndarray | float:
        """A bound at the nodes on any error that `residuals` cannot show."""
        return 0.0

    def _condense(self, forcing: np.ndarray, cells: slice) -> np.ndarray:
        """Each cell's unknowns as an affine map of its scaled state: (cells, unknowns, state + 1)."""
        count, widths = len(self.state), self.widths[cells, None, None]
        slopes = self.slopes.reshape(len(self.slopes), -1, NODES, 1)[:, cells]
        matrix = np.zeros((len(widths), self.equations.count, NODES, self.to_end.shape[1] + 1))
        for row, column, slope in zip(self.equations.rows, self.equations.columns, slopes):
            term = self.equations.terms[column]
            pattern = self.patterns[self.orders[term.unknown]][0][term.orders[0]]
            matrix[:, row][..., self.columns[term.unknown]] += (
                slope * (self.sizes[term.unknown] / widths ** term.orders[0]) * pattern
            )
        matrix[..., -1] = forcing.reshape(len(forcing), -1, NODES)[:, cells].transpose(1, 0, 2)
        rows = matrix.reshape(len(widths), -1, matrix.shape[-1])
        rows /= np.abs(rows[..., count:-1]).max(axis=-1, keepdims=True)
        stages = -np.linalg.solve(rows[..., count:-1], rows[..., np.r_[:count, -1]])
        maps = np.concatenate(
            [np.broadcast_to(np.eye(count, count + 1), (len(widths), count, count + 1)), stages], axis=1
        )
        maps[..., :count] *= (widths / self.span) ** self.state_orders
        return maps

    def solve(
        self, forcing: np.ndarray, misfits: np.ndarray, jumps: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The e with L e = -forcing, which undoes the `jumps`: its terms at the nodes, and the conditions' terms."""
        step = max(1, ENTRIES_PER_CHUNK // self.to_end.shape[1] ** 2)
        maps = np.concatenate([self._condense(forcing, slice(i, i + step)) for i in range(0, len(self.widths), step)])
        steps = (self.to_end @ maps) / ((self.widths[:, None] / self.span) ** self.state_orders)[..., None]
        states = self._states(steps[..., :-1], steps[..., -1] - jumps / self.state_sizes, misfits[:, 0])
        dofs = (maps[..., :-1] @ states[:-1, :, None])[..., 0] + maps[..., -1]
        terms = [
            size * (dofs[:, columns] @ pattern.T) / self.widths[:, None] ** n
            for size, order, columns in zip(self.sizes, self.orders, self.columns)
            for n, pattern in enumerate(self.patterns[order][0])
        ]
        at_places = (states * self.state_sizes)[self.condition_edges, self.condition_states]
        return np.reshape(terms, (len(terms), -1)), at_places[:, None]

    def _factorised(self, propagators: np.ndarray) -> tuple[SuperLU, np.ndarray]:
        """The steps between the outermost conditions, and the conditions over their norms. No forcing changes them."""
        first, last, count = self.condition_edges.min(), self.condition_edges.max(), len(self.state)
        size, inner = (last - first + 1) * count, (last - first) * count
        cell, row, column = np.indices((last - first, count, count)).reshape(3, -1)
        rows, terms = self.conditions.rows, self.conditions.columns
        slopes = self.condition_slopes[:, 0] * self.state_sizes[self.condition_states[terms]]
        norms = np.bincount(rows, np.abs(slopes))
        entries = np.r_[-propagators[first:last].ravel(), np.ones(inner), slopes / norms[rows]]
        at_rows = np.r_[cell * count + row, :inner, inner + rows]
        at_columns = np.r_[
            cell * count + column, count:size, ((self.condition_edges - first) * count + self.condition_states)[terms]
        ]
        return splu(sparse.csc_array((entries, (at_rows, at_columns)), (size, size))), norms

    def _states(self, propagators: np.ndarray, shifts: np.ndarray, misfits: np.ndarray) -> np.ndarray:
        """Solve between the outermost conditions, then march outwards, so that what lies beyond cannot spoil it."""
        first, last, count = self.condition_edges.min(), self.condition_edges.max(), len(self.state)
        system, norms = self._factors = self._factors or self._factorised(propagators)
        states = np.empty((len(self.edges), count))
        states[first : last + 1] = system.solve(np.r_[shifts[first:last].ravel(), -misfits / norms]).reshape(-1, count)
        for i in range(last, len(shifts)):
            states[i + 1] = propagators[i] @ states[i] + shifts[i]
        for i, inverse in reversed(list(enumerate(np.linalg.inv(propagators[:first])))):
            states[i] = inverse @ (states[i + 1] - shifts[i])
        return states

    def of_unknowns(self, terms: np.ndarray) -> np.ndarray:
        return terms[[index for term, index in self.index_of.items() if not term.orders[0]]]

    @cached_property
    def jumps(self) -> np.ndarray:
        """A state term's change over each cell, less the integral of its derivative, as (cells, state)."""
        rows = np.array([self.index_of[term] for term in self.state])
        integrals = self.widths * (self.at_nodes[rows + 1].reshape(len(rows), -1, NODES) @ SCHEME.weights)
        return (np.diff(self.at_edges[rows]) - integrals).T

    def roughness(self, error: np.ndarray) -> np.ndarray:
        """What each cell may be missing, as (unknowns, cells).

        That is the error's highest modes, and any turn that the network makes between the nodes: it shows as a jump.
        """
        rough = np.abs(error.reshape(len(error), -1, NODES) @ SCHEME.roughness.T).max(axis=-1) / 2
        for term, jump in zip(self.state, self.jumps.T):
            unseen = np.abs(jump) - 1e-13 * np.abs(self.at_edges[self.index_of[term]]).max()
            rough[term.unknown] = np.maximum(rough[term.unknown], unseen * self.widths ** term.orders[0])
        return rough


def starting_mesh(solution: Solution, low: float, high: float, uncertain: np.ndarray) -> np.ndarray:
    problem = solution.problem
    (first, last), parameters = problem.domain[0], problem.parameter_values(uncertain)
    knots = np.r_[first, solution.joins, last]
    window = solution.windows[0]
    cells = max(CELLS_PER_WINDOW, window.network.widths[1] // 3) if problem.start is not None else TWO_POINT_CELLS
    inside = knots[:-1, None] + np.diff(knots)[:, None] * np.arange(cells) / cells
    # Outside, the error starts small and grows fast, so the cells do too.
    outwards = np.r_[np.geomspace(1e-3, 0.05, 8), np.linspace(0.075, 1, 38)]
    places = [place.position for condition in problem.conditions for place in condition.places]
    required = np.unique([low, first, last, high, *places, *jumps(problem, 0, low, high, parameters)])
    others = np.r_[inside.ravel(), first + (low - first) * outwards, last + (high - last) * outwards]
    if problem.start is None and isinstance(window.network, TanhNetwork) and window.plan.scaling:
        # The residual swings about once for each unit, wherever the units crowd.
        turns = first + (last - first) * (1 + window.network.turns(window.weights)[::2]) / 2
        others = np.r_[others, turns[(first < turns) & (turns < last)]]
    others = np.r_[others, pulses(problem, 0, low, high, parameters)]
    steps, peaks = solution.crossings(np.union1d(required, others), uncertain)
    # An error moves a switch a little, and in between the second-order part must find nodes.
    beside = steps[:, None] + np.outer([-1, 1], (last - first) * 4.0 ** -np.arange(4, 17)).ravel()
    others = np.r_[others, steps, peaks, beside.ravel() if len(steps) < 200 else []]
    others = np.unique(others[(low < others) & (others < high)])
    others = others[np.diff(others, prepend=-np.inf) > 1e-13 * np.abs(others)]
    nearest = np.clip(np.searchsorted(required, others), 1, len(required) - 1)
    apart = np.minimum(others - required[nearest - 1], required[nearest] - others) > 1e-13 * np.abs(others)
    return np.union1d(required, others[apart])


def solve_ode_error(
    solution: Solution,
    low: float,
    high: float,
    uncertain: np.ndarray,
    sizes: np.ndarray,
    linearisation: type[Linearisation] = Linearisation,
) -> ErrorField:
    edges = starting_mesh(solution, low, high, uncertain)
    is_smooth = solution.windows[0].network.is_smooth  # if not, a kink is a residual that no point sees
    limit = min(3 * len(edges) + 60_000 // (10 + len(sizes) ** 2), linearisation.most_cells)
    for remaining in reversed(range(MAX_PASSES)):
        system = linearisation(solution, edges, uncertain, sizes)
        terms, at_places = system.solve(system.residuals, system.misfits, 0.0 if is_smooth else system.jumps)
        error, values = system.of_unknowns(terms), system.of_unknowns(system.at_nodes)
        rough = system.roughness(error)
        peaks = np.abs(error).reshape(*rough.shape, NODES).max(axis=-1)
        around = ndimage.maximum_filter1d(np.nan_to_num(peaks, nan=np.inf), 5, mode="nearest")
        noticeable = np.maximum(around, 1e-2 * np.quantile(around, 0.3, axis=1, keepdims=True, method="lower"))
        excess = np.nan_to_num(rough / (RESOLUTION * noticeable + 1e-13 * sizes[:, None]), posinf=0).max(axis=0)
        pieces = np.where((excess > 1) & (system.widths > 1e-11 * np.abs(edges[1:])), np.where(excess > 6, 3, 2), 1)
        if not remaining or pieces.max() == 1 or pieces.sum() > limit:
            break
        edges = np.interp(np.arange(pieces.sum() + 1), np.r_[0, np.cumsum(pieces)], edges)
    second_terms = np.zeros_like(terms)
    if not system.is_linear:
        left_out = system.residuals_at(system.at_nodes + terms)
        misfits = system.conditions.linearise(system.one_point, system.at_places + at_places)[0]
        # Where the corrected curve leaves the equation's range, as under a root, all of the residual is in doubt.
        second_terms = system.solve(np.where(np.isfinite(left_out), left_out, system.residuals), misfits)[0]
    response = 0.0
    if solution.problem.start is None:
        wave = np.cos(1 + 2.3 * (system.points[:, 0] - low) / system.span + np.arange(len(sizes))[:, None])
        forcing = (
            np.median(system.equations.magnitudes(system.slopes, sizes, np.array([system.span])), axis=1)[:, None]
            * wave
        )
        response = float(
            np.abs(system.of_unknowns(system.solve(forcing, 0 * system.misfits)[0]) / sizes[:, None]).max()
        )
    doubt = np.repeat(np.where(excess > 1, rough, 0), NODES, axis=1) + system.unseen()
    weights = (system.widths[:, None] * SCHEME.weights).ravel()
    second_order = system.of_unknowns(second_terms)
    signed = [edges], system.all_terms, terms + second_terms
    return ErrorField([system.points[:, 0]], [weights], values, error, second_order, doubt, response, *signed)
