"""A screened Poisson equation on a plate with four holes, beside finite elements. Times include meshing.

Run with `.venv-bench/bin/python scripts/bench/shapes.py`. The problem is after PINNacle (Hao et al., 2024).
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import time

import numpy as np
import skfem
from skfem.helpers import dot, grad

import ucde

HOLES = np.array([(0.5, 0.5, 0.2), (0.4, -0.4, 0.4), (-0.2, -0.7, 0.1), (-0.6, 0.5, 0.3)])
WANTED = 1e-6
PROBLEM = {
    "unknowns": ["u"],
    "domain": {"x": [-1, 1], "y": [-1, 1]},
    "shape": {"holes": " and ".join(f"(x - ({a}))^2 + (y - ({b}))^2 > {r}^2" for a, b, r in HOLES)},
    "equations": ["-u_xx - u_yy + 64*u = 10*(17 + x^2 + y^2)*sin(pi*x)*sin(4*pi*y)"],
    "conditions": [*(f"u({name}={end}) = 0.2" for name in "xy" for end in (-1, 1)), "u(holes) = 1"],
}


def source(x, y, sin):
    return 10 * (17 + x**2 + y**2) * sin(np.pi * x) * sin(4 * np.pi * y)


def triangles(size, on_holes):
    from netgen.geom2d import SplineGeometry

    geometry = SplineGeometry()
    geometry.AddRectangle((-1, -1), (1, 1), bc="sides")
    for a, b, r in HOLES:
        geometry.AddCircle((a, b), r, leftdomain=0, rightdomain=1, bc="holes", maxh=on_holes)
    return geometry.GenerateMesh(maxh=size)


def by_ucde(tolerance):
    posterior = ucde.train(PROBLEM, tolerance=tolerance)
    return lambda: posterior.predict(POINTS)["mean"].to_numpy(), lambda: POINTS


def by_ngsolve(order, size):
    import ngsolve

    mesh = ngsolve.Mesh(triangles(size, size))
    mesh.Curve(order)
    space = ngsolve.H1(mesh, order=order, dirichlet="sides|holes")
    (u, v), solution = space.TnT(), ngsolve.GridFunction(space)
    matrix = ngsolve.BilinearForm((ngsolve.grad(u) * ngsolve.grad(v) + 64 * u * v) * ngsolve.dx).Assemble().mat
    load = ngsolve.LinearForm(source(ngsolve.x, ngsolve.y, ngsolve.sin) * v * ngsolve.dx(bonus_intorder=4)).Assemble()
    solution.Set(mesh.BoundaryCF({"sides": 0.2, "holes": 1}), ngsolve.BND)
    solution.vec.data += matrix.Inverse(space.FreeDofs(), "sparsecholesky") * (load.vec - matrix * solution.vec)
    return lambda points=POINTS: solution(mesh(*points.T.copy())).ravel(), lambda: POINTS


def by_skfem(size, on_holes):
    """Its highest element, on quadratic triangles. It is judged at its own Gauss points."""
    plain = triangles(size, on_holes)
    cells = np.array([[vertex.nr - 1 for vertex in cell.vertices] for cell in plain.Elements2D()])
    mesh = skfem.MeshTri2.from_mesh(skfem.MeshTri(plain.Coordinates().T.copy(), cells.T.copy()))
    edge = mesh.dofs.get_facet_dofs(mesh.boundary_facets()).flatten()
    for *centre, radius in HOLES:
        offsets = mesh.doflocs[:, edge].T - centre
        distances = np.linalg.norm(offsets, axis=1, keepdims=True)
        is_near = np.abs(distances[:, 0] - radius) < 0.02
        mesh.doflocs[:, edge[is_near]] = (centre + radius * offsets / distances)[is_near].T
    basis = skfem.Basis(mesh, skfem.ElementTriP4())
    matrix = skfem.BilinearForm(lambda u, v, _: dot(grad(u), grad(v)) + 64 * u * v).assemble(basis)
    load = skfem.LinearForm(lambda v, w: source(*w.x, np.sin) * v).assemble(basis)
    given = np.where(np.abs(basis.doflocs).max(axis=0) > 1 - 1e-9, 0.2, 1.0)
    solution = skfem.solve(*skfem.condense(matrix, load, x=given, D=basis.get_dofs()))
    chosen = np.random.default_rng(0).choice(basis.dx.size, len(POINTS), p=basis.dx.ravel() / basis.dx.sum())
    return lambda: np.ravel(basis.interpolate(solution))[chosen], lambda: np.reshape(
        basis.global_coordinates(), (2, -1)
    ).T[chosen]


POINTS = np.random.default_rng(0).uniform(-1, 1, (4000, 2))
POINTS = POINTS[(np.linalg.norm(POINTS[:, None] - HOLES[:, :2], axis=-1) > HOLES[:, 2]).all(axis=1)]
SETTINGS = {
    by_ucde: [(1e-5,), (3e-6,), (1e-6,)],
    by_skfem: [(0.06, 0.015), (0.045, 0.015), (0.035, 0.01)],
    by_ngsolve: [(6, 0.1), (7, 0.15), (8, 0.15), (8, 0.2), (10, 0.25)],
}


def main():
    """ucde goes first: torch crashes once NGSolve has loaded its BLAS."""
    results = []
    for solver, settings in SETTINGS.items():
        solver(*settings[0])  # loads the libraries
        for setting in settings:
            began = time.process_time()
            values, points = solver(*setting)
            results.append((solver.__name__[3:], setting, time.process_time() - began, values(), points()))
    reference, _ = by_ngsolve(10, 0.06)
    print(f"| Solver | Setting | Error | Seconds | Within {WANTED:g} |\n|---|---|---|---|---|")
    for name, setting, seconds, values, points in results:
        error = np.linalg.norm(values - reference(points)) / np.linalg.norm(reference(points))
        print(f"| {name} | {setting} | {error:.1e} | {seconds:.2f} | {error <= WANTED} |")


if __name__ == "__main__":
    main()
