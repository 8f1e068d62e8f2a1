"""A posterior mean: derivatives at the nodes of a mesh, and the prior's interpolation between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ucde.filters.prior import factorials, hermite_weights
from ucde.marginals import Array
from ucde.problems.symbols import Term


def locate(mesh: Array, points: Array) -> tuple[Array, Array]:
    """The step that holds each point, and the fraction of it. Points outside are moved to the nearer end."""
    steps = np.searchsorted(mesh[1:-1], points, side="right")
    left = mesh[steps]
    return steps, np.minimum(np.maximum((points - left) / (mesh[steps + 1] - left), 0), 1)


def step_weights(mesh: Array, units: Array, order: int, steps: Array, fractions: Array) -> Array:
    widths = mesh[steps + 1] - mesh[steps]
    return hermite_weights(order, fractions, np.stack([widths / units[steps], -widths / units[steps + 1]]))


def interpolate(steps: Array, weights: Array, states: Array) -> Array:
    """Weighted sums of states (nodes, derivatives, columns) at both ends of each step, as (points, columns)."""
    nodes, levels, _ = states.shape
    columns = (steps * levels)[:, None] + np.arange(2 * levels)
    starts = np.arange(0, columns.size + 1, 2 * levels)
    matrix = csr_array((weights.ravel(), columns.ravel(), starts), (len(steps), nodes * levels))
    return matrix @ states.reshape(nodes * levels, -1)


def differentiated(states: Array, units: Array, times: int) -> Array:
    """The states of a derivative, which has that many derivatives fewer."""
    sizes = factorials(states.shape[1])
    return states[:, times:] * (sizes[times:] / sizes[: len(sizes) - times] / units[:, None] ** times)[..., None]


@dataclass(frozen=True)
class Path:
    """The mesh ascends, and repeats a node where derivatives jump."""

    mesh: Array
    units: Array  # derivative j is held as y^(j) unit^j / j!
    states: Array  # (nodes, derivatives, unknowns)
    keeps_mesh: bool = False  # as the start of an iteration, since an even mesh would step over its layers

    @classmethod
    def joined(cls, pieces: Sequence["Path"]) -> "Path":
        if len(pieces) == 1:
            return pieces[0]
        parts = sorted(pieces, key=lambda piece: piece.mesh[0])
        names = "mesh", "units", "states"
        mesh, units, states = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls(mesh, units, states)

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(np.diff(self.mesh)))

    def __call__(self, points: Array, derivative: int = 0) -> Array:
        """Values as (points, unknowns)."""
        states = differentiated(self.states, self.units, derivative) if derivative else self.states
        steps, fractions = locate(self.mesh, points)
        return interpolate(steps, step_weights(self.mesh, self.units, states.shape[1] - 1, steps, fractions), states)

    def at_nodes(self, derivative: int) -> Array:
        return self.states[:, derivative] * (factorials(derivative + 1)[-1] / self.units**derivative)[:, None]

    def lowered(self, shifts: Array) -> "Path":
        """Each unknown differentiated `shifts` times."""
        if not shifts.any():
            return self
        states = np.zeros_like(self.states)
        for shift in np.unique(shifts):
            chosen = shifts == shift
            states[:, : states.shape[1] - shift, chosen] = differentiated(self.states[..., chosen], self.units, shift)
        return Path(self.mesh, self.units, states)


def terms_on(path: Path, points: Array, terms: Sequence[Term]) -> Array:
    """As (terms, points)."""
    return terms_from(path, partial(path, points), terms)


def terms_from(path: Path, derivative: Callable[[int], Array], terms: Sequence[Term]) -> Array:
    """NaN for a derivative that the path does not hold, as under a low-order Runge-Kutta method."""
    orders = {term.orders[0] for term in terms}
    values = {j: derivative(j) if j < path.states.shape[1] else np.nan * derivative(0) for j in orders}
    return np.array([values[term.orders[0]][:, term.unknown] for term in terms])
