"""Initial-value problems: outwards from the conditions, starting afresh at every jump of the equations."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ucde.errors import InputError
from ucde.filters.attempt import Attempt, Process, Spread
from ucde.filters.equations import Equations
from ucde.filters.marching import DENSE_UNKNOWNS, March, Plan, Stiff, Structure, affordable_steps, drifting_chain
from ucde.filters.meshes import between
from ucde.filters.path import Path
from ucde.filters.prior import factorials
from ucde.filters.starting import Start, start
from ucde.marginals import Array
from ucde.problems.breaks import inside
from ucde.problems.crossings import MAX_ROUNDS, unsettled, with_stops
from ucde.settings.solve import SolveSettings

MOST_DENSE_UNKNOWNS = 60  # where nothing but a joint covariance will do
# A step's tolerance: the share of the result's at which most first attempts succeed, and its bounds.
STEP_SHARES = {"shared": 0.025, "dense": 0.2, "banded": 0.02}
TIGHTEST = {"shared": 1e-16, "dense": 1e-14, "banded": 1e-15}
LOOSEST = 3e-4
RISE = 1.5  # of the noise in a step. From about 2 the gain rings, and the ringing keeps the fitted noise rising
REJECTED_IN_A_CHECK = 3.0  # times its tolerance: one step must not err as much as the solve that it checks


class Stretches:
    """The range, cut at the start and at the jumps."""

    def __init__(self, equations: Equations, parameters: Array, ends: tuple[float, float]) -> None:
        origin = equations.problem.start
        assert origin is not None
        self.origin, self.ends = origin, ends
        self.jumps, self.pulses = equations.breaks(parameters)

    def __iter__(self) -> Iterator[tuple[float, float, float]]:
        """The direction, and both ends times the direction, in the order of solving."""
        for direction, end in ((1.0, self.ends[1]), (-1.0, self.ends[0])):
            low, high = self.origin * direction, end * direction
            cuts = [low, *between(self.jumps, direction, low, high).tolist(), high] if low < high else []
            yield from ((direction, *pair) for pair in pairwise(cuts))

    def equal_steps(self, count: int, low: float, high: float) -> Array:
        """A stretch's share of `count` steps."""
        return np.linspace(low, high, max(round(count * (high - low) / (self.ends[1] - self.ends[0])), 1) + 1)


class InitialValue:
    def __init__(
        self,
        equations: Equations,
        settings: SolveSettings,
        parameters: Array,
        initial: Array,
        ends: tuple[float, float],
    ) -> None:
        """`initial` holds the derivatives at the start, as (top + 1, size)."""
        if settings.linearization == "zeroth" and not equations.is_explicit:
            raise InputError("linearization: zeroth needs equations that can be solved for their highest derivatives")
        self.equations, self.settings, self.initial = equations, settings, initial
        self.tape, self.stretches = equations.program.bind(parameters), Stretches(equations, parameters, ends)
        self.parameters, self.evaluations, self.dense_unknowns = parameters, 0, DENSE_UNKNOWNS
        self._starts: dict[tuple[int, float], Start] = {}

    def _plan(self, structure: Structure, tolerance: float) -> Plan:
        settings, top = self.settings, self.equations.top
        order = settings.order or min(top - 1 + self._rate(structure, tolerance), max(8, top + 3))
        affordable = affordable_steps(self.equations.size, order)
        if settings.steps and 2 * settings.steps > affordable:
            raise InputError(f"steps: at most {affordable // 2:,} fit in memory for this problem")
        loosest = min(LOOSEST, 10.0 ** (top + 1 - order))  # a high order rings on long steps
        return Plan(
            structure,
            order,
            tolerance=min(max(tolerance * STEP_SHARES[structure], 10 * TIGHTEST[structure]), loosest),
            max_steps=min(max(settings.max_steps, 2 * (settings.steps or 0)), affordable),
            constant_diffusion=settings.calibration == "global",
            forgets=settings.calibration == "error",
            is_fixed=settings.steps is not None,
            watch_stiffness=structure == "shared" and settings.linearization == "auto",
            rise=RISE,
        )

    def _rate(self, structure: Structure, tolerance: float) -> int:
        """The order of convergence that is cheapest. A dense step costs the cube of the state's size."""
        if self.settings.steps:
            return 4
        if structure == "banded":
            return 4 + (tolerance < 3e-8)
        if structure == "shared":
            return 5 + (tolerance < 3e-5) + (tolerance < 1e-10)
        return 8 if self.equations.size <= 3 else 4 + (tolerance < 3e-7) + (tolerance < 1e-9)

    def _first_order(self) -> Structure:
        if self.settings.calibration == "error":
            return "dense" if self.equations.size <= self.dense_unknowns else "banded"
        if self.equations.size > MOST_DENSE_UNKNOWNS:
            raise InputError(
                f"calibration: {self.settings.calibration} needs a joint covariance for stiff or implicit equations, "
                f"which is limited to {MOST_DENSE_UNKNOWNS} unknowns; leave it unset, or set linearization=zeroth"
            )
        return "dense"

    def first(self, tolerance: float) -> Attempt:
        settings, stretches = self.settings, self.stretches
        if settings.steps:
            plan = self._plan("shared" if settings.linearization == "zeroth" else self._first_order(), tolerance)
            meshes = [stretches.equal_steps(settings.steps, *ends) * direction for direction, *ends in stretches]
            return self._run(plan, np.sort(np.concatenate(meshes)))
        # A finer solve shows what this one passes over, but then overshoots the tolerance, which switches do not bear.
        searches = settings.calibration != "error" or len(self.tape.switches) > 0
        if self.equations.is_explicit and settings.linearization != "first":
            with suppress(Stiff):
                return self._run(self._plan("shared", tolerance), searches=searches)
        return self._run(self._plan(self._first_order(), tolerance), searches=searches)

    def finer(self, attempt: Attempt, gain: float) -> Attempt:
        plan = replace(Plan(**attempt.recipe), rejected=REJECTED_IN_A_CHECK)
        rate = plan.order - self.equations.top + 1
        if plan.is_fixed:  # twice as many equal steps may miss just the same features, so the check adapts
            order = max(plan.order, self.equations.top + 3)
            check = replace(plan, order=order, is_fixed=False, shrink=0.5, max_steps=2 * plan.max_steps)
            return self._run(check, attempt.path.mesh)
        gain = max(gain, 0.2 ** (rate + 1), min(TIGHTEST[plan.structure] / attempt.tolerance, 0.05))
        # The error of a step across a switch is a matter of chance, so two attempts need more distance to differ.
        apart = 0.1 if len(self.tape.switches) and attempt.tolerance > 1e-11 else 1
        tolerance = max(attempt.tolerance * gain * apart, TIGHTEST[plan.structure])
        return self._run(replace(plan, tolerance=tolerance, shrink=1.1 * gain ** (1 / (rate + 1))), attempt.path.mesh)

    def repeat(self, path: Path, recipe: dict) -> Spread:
        plan = replace(Plan(**recipe), is_fixed=True)
        if plan.structure == "banded":  # its own covariance has no uncertainty left in the values at the nodes
            meshes = [
                (np.unique(np.r_[low, between(path.mesh, way, low, high), high]), way)
                for way, low, high in self.stretches
            ]
            return Spread([drifting_chain(self.equations, plan.order, *mesh) for mesh in meshes], self.equations.shifts)
        spread = self._run(plan, path.mesh).spread
        assert spread is not None
        return spread

    def _start(self, order: int, direction: float, low: float, high: float, known: Array | None) -> Start:
        if known is None and (order, direction) in self._starts:
            return self._starts[order, direction]
        ends, clock = (low * direction, high * direction), float(inside(low, high)[0]) * direction
        found = start(self.equations, self.tape, order, ends, clock, self.initial if known is None else known)
        self.evaluations += order
        if known is None:
            self._starts[order, direction] = found
        return found

    def _run(self, plan: Plan, mesh: Array | None = None, searches: bool = True) -> Attempt:
        """`mesh` bounds adaptive steps, or is the steps. Adaptive steps are forced into features they missed."""
        forced = np.empty(0)
        for _ in range(MAX_ROUNDS):
            attempt = self._pass(plan, mesh, np.union1d(self.stretches.pulses, forced))
            if plan.is_fixed or not searches:
                return attempt
            if not len(missed := self.equations.missed(attempt.path, self.parameters)):
                return attempt
            forced = with_stops(forced, missed, self.stretches.origin)
        raise unsettled(self.equations.problem, missed)

    def _pass(self, plan: Plan, mesh: Array | None, pulses: Array) -> Attempt:
        march, top = March(self.equations, self.tape, plan), self.equations.top
        chains: list[Process] = []
        paths, known, quiet = [], None, np.zeros(self.equations.size, bool)
        try:
            for direction, time, end in self.stretches:
                while time < end:  # a switch on the unknowns starts a new chain, and leaves a repeated node
                    nodes = np.empty(0) if mesh is None else between(mesh, direction, time, end)
                    guide = np.concatenate([[time], nodes, [end]])
                    if plan.is_fixed:
                        stops = guide[1 : np.append(np.diff(guide), 0).argmin() + 1]
                    else:
                        stops = np.append(between(pulses, direction, time, end), end)
                    is_first = time == self.stretches.origin * direction
                    begun = self._start(plan.order, direction, time, end, None if is_first else known)
                    chain, last = march.run(begun, direction, time, stops, guide)
                    known = last[: top + 1] * (factorials(top + 1) / chain.units[-1] ** np.arange(top + 1))[:, None]
                    time, quiet = chain.times[-1], quiet | begun.quiet
                    chains.append(chain)
                    paths.append(chain.mean())
        finally:
            self.evaluations += march.evaluations
        recipe = vars(replace(plan, watch_stiffness=False))
        shifts = self.equations.shifts
        path = Path.joined(paths).lowered(shifts)
        return Attempt(
            path, Spread(chains, shifts), recipe, plan.tolerance, quiet, plan.tolerance < 2 * TIGHTEST[plan.structure]
        )
