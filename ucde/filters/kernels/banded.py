"""Newton's matrix of a large system, reordered into a band."""

from typing import NamedTuple

from ucde.filters.kernels.jit import inner
from ucde.marginals import Array


class Band(NamedTuple):
    """Entry (r, c) of the reordered matrix is matrix[r, c - r + width]. Pivoting fills in `width` more diagonals."""

    equations: Array  # the equation in each row
    unknowns: Array  # the unknown in each column
    width: int
    matrix: Array
    pivots: Array
    vector: Array


@inner
def decompose(band: Band, outputs: Array, tangents: Array) -> None:
    """LU with partial pivoting, of a matrix whose column c was seeded in the tangent c mod (2 width + 1)."""
    matrix, width, size = band.matrix, band.width, len(band.vector)
    for r in range(size):
        for k in range(matrix.shape[1]):
            column = r + k - width
            inside = k <= 2 * width and 0 <= column < size
            matrix[r, k] = tangents[outputs[band.equations[r]], column % (2 * width + 1)] if inside else 0.0
    for c in range(size):
        last, length, best = min(c + width + 1, size), min(2 * width + 1, size - c), c
        for r in range(c + 1, last):
            if abs(matrix[r, c - r + width]) > abs(matrix[best, c - best + width]):
                best = r
        band.pivots[c] = best
        top, other = matrix[c, width:], matrix[best, c - best + width :]
        for k in range(length if best != c else 0):
            top[k], other[k] = other[k], top[k]
        for r in range(c + 1, last):
            row = matrix[r, c - r + width :]
            multiple = row[0] = row[0] / top[0]
            for k in range(1, length if multiple != 0 else 0):
                row[k] -= multiple * top[k]


@inner
def substitute(band: Band, values: Array) -> None:
    """Replace the equations' `values` by the unknowns' that produce them."""
    matrix, width, vector = band.matrix, band.width, band.vector
    size = len(vector)
    for r in range(size):
        vector[r] = values[band.equations[r]]
    for c in range(size):
        vector[c], vector[band.pivots[c]] = vector[band.pivots[c]], vector[c]
        for r in range(c + 1, min(c + width + 1, size)):
            vector[r] -= matrix[r, c - r + width] * vector[c]
    for r in range(size - 1, -1, -1):
        total = vector[r]
        for k in range(1, min(2 * width + 1, size - r)):
            total -= matrix[r, width + k] * vector[r + k]
        vector[r] = values[band.unknowns[r]] = total / matrix[r, width]
