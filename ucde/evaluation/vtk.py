"""A solution in two or three variables of space as an unstructured grid, for ParaView."""

from pathlib import Path

import numpy as np

from ucde.marginals import Array
from ucde.posterior import Posterior
from ucde.problems.shapes.pieces import NODES, Pieces, box_nodes, lobatto

MAX_POINTS = 150_000
MOST_STEPS = 8  # along each axis of a piece
# By dimension: VTK's name for a cell, and its corners in VTK's order.
CELLS: dict[int, tuple[str, list[tuple[int, ...]]]] = {
    2: ("quad", [(0, 0), (1, 0), (1, 1), (0, 1)]),
    3: ("hexahedron", [(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]),
}
INSET = 1e-9  # of a piece: a value that jumps at its edge is read on its own side


def write_vtk(posterior: Posterior, path: Path) -> None:
    """Each unknown's mean and deviation at the end of the time, on cells that follow the patches and the boundary."""
    import meshio

    problem, pieces = posterior.problem, _pieces(posterior)
    dimension = pieces.dimension
    steps = int(np.clip((MAX_POINTS / len(pieces)) ** (1 / dimension) - 1, 1, MOST_STEPS))
    positions = pieces.at(np.linspace(-1, 1, steps + 1) * (1 - INSET))
    name, corners = CELLS[dimension]
    origins = np.indices((steps,) * dimension).reshape(dimension, -1, 1)
    own = np.ravel_multi_index(tuple(origins + np.transpose(corners)[:, None]), (steps + 1,) * dimension)
    cells = (own + positions.shape[1] * np.arange(len(pieces))[:, None, None]).reshape(-1, len(corners))
    positions = positions.reshape(-1, dimension)
    cells = _right_handed(positions, cells)
    points = np.tile(np.array(problem.domain)[:, 1], (len(positions), 1))
    points[:, problem.space] = positions
    belief = posterior.marginals(points)
    data = dict(zip(problem.shown, belief.mean.T)) | {
        f"std({name})": std for name, std in zip(problem.shown, belief.std.T)
    }
    meshio.write_points_cells(
        path, np.pad(positions, [(0, 0), (0, 3 - dimension)]), [(name, cells)], data, file_format="vtu"
    )


def _pieces(posterior: Posterior) -> Pieces:
    problem, axes = posterior.problem, list(posterior.problem.space)
    whole = problem.geometry.cells if problem.geometry else np.array(problem.domain)[axes].T[:, None]
    low, high = (corners[:, axes] for corners in posterior.patches) if posterior.patches else whole
    if problem.geometry:
        return problem.geometry.solids(low, high)[0].pieces
    pieces = Pieces(box_nodes(low, high, list(range(len(axes))), lobatto(NODES[len(axes)])), len(axes))
    return pieces if posterior.patches else pieces.halved().halved()


def _right_handed(positions: Array, cells: Array) -> Array:
    """A piece's map may be a reflection."""
    corners = np.array(CELLS[positions.shape[1]][1])
    is_mirrored = np.linalg.det((2 * corners - 1).T @ positions[cells]) < 0
    mirrored = np.arange(len(corners)) ^ 1
    return np.where(is_mirrored[:, None], cells[:, mirrored], cells)
