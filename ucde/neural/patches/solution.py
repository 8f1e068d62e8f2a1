"""A PDE's solution as fields on consecutive slabs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from ucde.neural.domain.mesh import Mesh
from ucde.neural.domain.space import Space
from ucde.neural.focus import Focus
from ucde.neural.model import Model, grouped
from ucde.neural.patches.basis import Units, polynomials
from ucde.neural.patches.field import Field
from ucde.neural.patches.patch import MARGIN, Patch
from ucde.neural.patches.sides import Sides
from ucde.neural.transforms.enforcement import plan_enforcement
from ucde.neural.window import Enforcement
from ucde.posterior import State
from ucde.problems.problem import Problem
from ucde.problems.symbols import Term

MESH_KEYS = ("low", "high", "depth", "axis", "is_fixed")


@dataclass(frozen=True, eq=False)
class PatchSolution(Model):
    """A little way beyond its patches it extrapolates, and from there on it is level."""

    enforcement: Enforcement
    space: Space
    fields: list[Field]  # in the order of time
    sizes: np.ndarray  # of the unknowns

    @property
    def plan(self) -> Enforcement:
        return self.enforcement

    @property
    def focus(self) -> Focus:
        return self.space.focus

    @property
    def device(self) -> torch.device:
        return self.fields[0].basis.device

    @cached_property
    def windows(self) -> list[Patch]:  # type: ignore[override]
        return [patch for field in self.fields for patch in Patch.all_of(self.plan, self.space, field, self.sizes)]

    @cached_property
    def _sides(self) -> Sides:
        return Sides(self.space, () if self.plan.transform == "penalty" else self.plan.linear)

    @cached_property
    def _starts(self) -> np.ndarray:
        """Of the slabs after the first, in the direction of time."""
        time, direction = self.space.time, self.space.direction if self.space.time is not None else 1
        return np.array(
            [direction * field.cover.span(time)[::direction][0] for field in self.fields[1:] if time is not None]
        )

    def by_slab(self, positions: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        if len(self.fields) == 1:
            return grouped(np.zeros(len(positions), int))
        return grouped(self._starts.searchsorted(self.space.direction * positions[:, self.space.time]))

    def owners(self, points: np.ndarray) -> np.ndarray:
        positions, firsts = self.space.positions(points), np.cumsum([0, *(len(field.cover) for field in self.fields)])
        owners = np.empty(len(points), int)
        for slab, rows in self.by_slab(positions):
            owners[rows] = firsts[slab] + self.fields[slab].cover.locate(positions[rows])
        return owners

    def evaluate(self, points: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
        positions, result = self.space.positions(points), np.empty((len(terms), len(points)))
        is_derived = np.array([term.orders for term in terms]) > 0
        for slab, rows in self.by_slab(positions):
            field, cover = self.fields[slab], self.fields[slab].cover
            patches = cover.locate(positions[rows])
            margins = MARGIN * cover.half_widths[patches]
            near = np.clip(positions[rows], cover.low[patches] - margins, cover.high[patches] + margins)
            is_level = is_derived @ (near != positions[rows])[:, : self.space.variables].T
            result[:, rows] = np.where(is_level, 0, self._sides.evaluate(field, near, patches, terms))
        return result

    def edges(self) -> list[np.ndarray]:
        """Along each variable, where any patch ends."""
        corners = np.vstack([ends for field in self.fields for ends in (field.cover.mesh.low, field.cover.mesh.high)])
        return list(map(np.unique, corners.T[: self.space.variables]))

    def state(self) -> State:
        basis, meshes = self.fields[0].basis, [field.cover.mesh for field in self.fields]
        layers = [basis.hidden.cpu().numpy(), basis.modes.cpu().numpy()] if isinstance(basis, Units) else None
        return {
            "patches": {key: np.concatenate([getattr(mesh, key) for mesh in meshes]) for key in MESH_KEYS},
            "leaves": np.array(list(map(len, meshes))),
            "coefficients": torch.cat([field.coefficients for field in self.fields]).cpu().numpy(),
            "degree": basis.degree,
            "layers": layers,
            "sizes": self.sizes,
            "transform": self.plan.transform,
            "focus": [self.focus.centre, self.focus.factor],
        }

    @classmethod
    def from_state(cls, problem: Problem, state: State, device: torch.device | str = "cpu") -> Self:
        space, layers, leaves = Space(problem, Focus(*state["focus"])), state["layers"], state["leaves"]
        basis = (
            Units(state["degree"], *(torch.tensor(layer, device=device) for layer in layers))
            if layers
            else polynomials(len(space.box), state["degree"], torch.device(device))
        )
        counts = [leaves, leaves, leaves - 1, leaves - 1, leaves - 1]
        parts = (np.split(state["patches"][key], np.cumsum(count)[:-1]) for key, count in zip(MESH_KEYS, counts))
        covers = [space.cover(Mesh(*arrays)) for arrays in zip(*parts)]
        coefficients = torch.tensor(state["coefficients"], device=device).split(list(map(len, covers)))
        fields = [Field(cover, basis, own.clone()) for cover, own in zip(covers, coefficients)]
        return cls(plan_enforcement(problem, state["transform"]), space, fields, state["sizes"])
