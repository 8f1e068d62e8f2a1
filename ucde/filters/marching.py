"""One forward pass of the ODE filter, over a stretch in which the equations do not jump."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ucde.errors import SolveError
from ucde.filters.chain import Chain, Layout, nodes_of, squared_innovations
from ucde.filters.equations import Equations
from ucde.filters.kernels import stepping
from ucde.filters.kernels.banded import Band
from ucde.filters.kernels.gaussian import Record, filter_linear
from ucde.filters.kernels.interpreter import CLOCK, INPUTS, Tape
from ucde.filters.kernels.jit import aligned
from ucde.filters.kernels.steps import LEAST, LEVEL, UNIT, WALK, Work
from ucde.filters.prior import binomials, factorials, noise_factor
from ucde.filters.starting import Start, sides_of
from ucde.filters.tape import evaluate, seeded
from ucde.marginals import Array
from ucde.problems.breaks import inside
from ucde.problems.diagnoses import blow_up
from ucde.problems.initial import state_terms

Structure = Literal["shared", "dense", "banded"]
MEAN_BYTES = 500 * 2**20  # of one attempt's states
RECORD_BYTES = 24 * 2**20
KEPT_BYTES = 256 * 2**20  # of records; later ones are computed again for the smoother
REJECTED = 100.0  # times the tolerance: a rejection upsets the gain, so it is kept for real failures
FEWEST_STEPS = 16
MAX_RESTARTS = 5000  # after switches; from then on the steps cross them unaided
ON_THE_STEP = 0.5  # its value while its argument rounds to zero
CHATTER = 100  # switches that, at a rate the budget could never follow, show a solution caught on one
FIRST_NODES = 512  # after which stiffness is first judged
DENSE_UNKNOWNS = 16  # up to which a joint covariance is affordable
CRAWLING_STEPS = 3000
STIFF_STEPS = 400  # still to go, per unknown, for which the first-order filter is worth starting again
SMOOTH_IT = "smooth a step that depends on the unknowns, as in tanh(u/0.001) for sign(u)"


class Stiff(Exception):
    """The zeroth-order filter's steps are held down by its stability."""


class IllConditioned(SolveError):
    """The equations are so stiff that rounding in the joint covariance holds the steps down."""


class Halted(SolveError):
    """The filter could not go on from `position`."""

    def __init__(self, message: str, position: float = np.nan) -> None:  # the default lets it be unpickled
        super().__init__(message)
        self.position = position


@dataclass(frozen=True)
class Plan:
    structure: Structure
    order: int
    tolerance: float  # of each step
    max_steps: int
    constant_diffusion: bool = False
    forgets: bool = False  # whether the covariance serves the mean alone, and need not accumulate
    is_fixed: bool = False  # whether the steps are given
    watch_stiffness: bool = False
    shrink: float = 2.0  # steps are at most this times those of the guiding mesh
    rejected: float = REJECTED
    rise: float = 4.0  # of the noise in a step. The default repeats the runs of ucde 0.1, which did not save it


def affordable_steps(size: int, order: int) -> int:
    return MEAN_BYTES // (8 * (order + 1) * size)


def _is_held_up(status: int, record: Record) -> bool:
    """Before a switch that is met at a grazing angle, steps that are too short to change the state still succeed."""
    if status != stepping.FULL:
        return status == stepping.STUCK
    return bool(abs(record.units[len(record.units) // 2 :]).max() < stepping.CRAWLING * abs(record.times[-1]))


class March:
    """Positions are the variable times `direction`, so that they ascend."""

    def __init__(self, equations: Equations, tape: Tape, plan: Plan) -> None:
        self.equations, self.tape, self.plan = equations, tape, plan
        size, top, order = equations.size, equations.top, plan.order
        block = size if plan.structure == "dense" else 1
        self.layout = layout = Layout(order, size, block, block, (top + 1) * block)
        tangents, self.band = seeded(tape, equations.inputs if plan.structure == "dense" else range(0)), None
        if plan.structure == "banded":
            rows, columns, width = equations.ordering
            tangents = aligned(len(tape.registers), min(2 * width + 1, size))
            self.band = Band(rows, columns, width, np.zeros((size, 3 * width + 1)), rows.copy(), np.zeros(size))
        self.work = Work(
            binomials=binomials(order),
            noise=noise_factor(order),
            spreads=binomials(order)[:, -1] / np.sqrt(2 * np.arange(order, -1, -1) + 1),
            transition=np.zeros((order + 1, order + 1)),
            raw=np.ones(top + 1),
            residuals=np.zeros(size),
            spare=np.zeros(size),
            weights=np.zeros(size),
            amplitudes=np.zeros(block),
            slopes=np.zeros((block, layout.reach)),
            rows=layout.rows(block + layout.state),
            local=aligned(block, layout.reach + block),
            local_reflectors=aligned(block, layout.reach + block),
            tangents=tangents,
        )
        self.steps = self.evaluations = self.kept_bytes = self.restarts = 0
        self.keeps_levels, self.first_room = False, FIRST_NODES
        self.watched = self.strained = 0  # steps since stiffness was last judged, and those that stability held down
        self.switched: deque[float] = deque(maxlen=CHATTER)
        self.scales = np.zeros((UNIT + 1, size))  # they carry over a jump

    def run(self, start: Start, direction: float, time: float, stops: Array, guide: Array) -> tuple[Chain, Array]:
        """The chain from `time` to the last of `stops` or to a switch, and its final state."""
        plan, layout, scales = self.plan, self.layout, self.scales
        walk = self._walk(start, direction, time, stops[-1])
        # A start looks as far ahead as its series holds, which between switches can be far past the next one.
        levels = 0.0 if self.keeps_levels else start.levels
        scales[LEAST] = np.maximum(scales[LEAST], levels * np.where(start.quiet, 1, stepping.DEPTH))
        scales[LEVEL] = scales[UNIT] = np.maximum(levels, scales[LEVEL])
        node = (time, start.unit, start.coefficients.ravel(), 0.0)
        chain = Chain(layout, [], np.empty(0), np.empty(0), direction, drops_outgrown=plan.structure != "dense")
        squares = np.zeros(layout.columns)
        times, units = [np.array([time])], [np.array([start.unit])]
        room, status = self.first_room, stepping.FULL
        while status == stepping.FULL:
            room = max(min(room, RECORD_BYTES // layout.node_bytes), 4)
            again = partial(self._again, node, room, scales.copy(), walk.copy(), stops, guide)
            strained = walk["strained"][0]
            record, status = self._fill(node, room, scales, walk, stops, guide)
            squares += squared_innovations(record, layout.columns)
            self.steps += len(record.times) - 1
            self.kept_bytes += len(record.times) * layout.node_bytes
            chain.parts.append(record if self.kept_bytes <= KEPT_BYTES else again)
            times.append(record.times[1:])
            units.append(record.units[1:])
            node = (record.times[-1], record.units[-1], record.means[-1].copy(), record.factors[-1].copy())
            may_cross = _is_held_up(status, record) and len(record.times) > 1 and walk["restarts"][0]
            if may_cross and (across := self._across_switch(record, direction, walk["sides"][0])) is not None:
                node, status = (*node[:2], across, node[3]), stepping.SWITCHED
            self._watch_stiffness(status, record, direction, stops[-1], walk["strained"][0] - strained)
            self._check(status, record, chain, stops[-1])
            room *= 2
        self.keeps_levels = status == stepping.SWITCHED and plan.forgets
        self.evaluations += int(walk["evaluations"][0])
        chain.times, chain.units = np.concatenate(times), np.concatenate(units)
        self.first_room = min(4 * len(chain.times), FIRST_NODES)  # the stretches between a table's rows are short
        if plan.structure != "dense" or plan.constant_diffusion:
            chain.scales = np.sqrt(squares / ((len(chain.times) - 1) * layout.block))
        return chain, node[2].reshape(plan.order + 1, -1)

    def _across_switch(self, record: Record, direction: float, sides: float) -> Array | None:
        """The last state moved past a switch that is only rounding away, where no step is short enough to cross it."""
        time, unit, held = record.times[-1:], record.units[-1], record.means[-1].reshape(self.plan.order + 1, -1)
        levels, clock = np.arange(self.equations.top + 1), self.tape.registers[[CLOCK]]
        across = None
        # A looser solve moves further, so that it does not share this error with its check.
        for distance in abs(time[0]) * 4e-15 * (self.plan.tolerance / 1e-16) ** 0.25 * np.array([1, 10, 100, 1000]):
            moved = held.copy()
            moved[:-1] += np.arange(1, len(held))[:, None] * held[1:] * (distance / abs(unit))
            known = moved[levels] * (factorials(len(levels)) / unit**levels)[:, None]
            evaluate(self.tape, time * direction, clock, known.ravel())
            if sides_of(self.tape) != sides:
                across = moved.ravel()
                if ON_THE_STEP not in self.tape.registers[self.tape.switches]:
                    break
        return across

    def _walk(self, start: Start, direction: float, time: float, end: float) -> Array:
        plan, top, (low, high) = self.plan, self.equations.top, self.equations.problem.extent[0]
        # Past a singular start, the error may fall as slowly as the square root of the first step.
        share = 0.5 * plan.tolerance ** (1 / (plan.order - top + 2)) if start.is_exact else 1e-2 * plan.tolerance**1.5
        early, late = inside(time, end)
        fields = {
            "top": top,
            "first_order": plan.structure == "dense",
            "forgets": plan.forgets,
            "restarts": not plan.is_fixed and self.restarts < MAX_RESTARTS,
            "tolerance": plan.tolerance,
            "limit": np.inf if plan.is_fixed else plan.rejected,
            "direction": direction,
            "early": early,
            "late": late,
            "length": high - low if plan.constant_diffusion else 0,
            "rise": plan.rise,
            "shrink": plan.shrink,
            "longest": np.inf if plan.is_fixed else (high - low) / FEWEST_STEPS,
            "step": np.inf if plan.is_fixed else max(start.duration * share, 1e-13 * abs(time)),
            "sides": start.sides,
        }
        return np.array([tuple(fields.get(name, 0) for name in WALK.names or ())], WALK)

    def _fill(
        self, node: tuple, room: int, scales: Array, walk: Array, stops: Array, guide: Array
    ) -> tuple[Record, int]:
        record = self.layout.record(room)
        record.times[0], record.units[0], record.means[0], record.factors[0] = node
        last, status = stepping.advance(self.tape, record, self.work, scales, walk, stops, guide, self.band)
        return nodes_of(record, slice(last + 1)), status

    def _again(self, node: tuple, room: int, scales: Array, walk: Array, stops: Array, guide: Array) -> Record:
        return self._fill(node, room, scales.copy(), walk.copy(), stops, guide)[0]

    def _watch_stiffness(self, status: int, record: Record, direction: float, end: float, strained: int) -> None:
        """Short stretches are judged together, and then by all the range that is left."""
        plan, size, steps = self.plan, self.layout.size, len(record.times) - 1
        self.watched, self.strained = self.watched + steps, self.strained + strained
        if self.watched + 1 < min(FIRST_NODES, RECORD_BYTES // self.layout.node_bytes):
            return
        is_strained, is_one_stretch = 2 * self.strained > self.watched, self.watched == steps
        self.watched = self.strained = 0
        if not is_strained or not steps or (is_one_stretch and status != stepping.FULL):
            return
        if not is_one_stretch:
            end = max(direction * np.array(self.equations.problem.extent[0]))
        ahead = (end - record.times[-1]) / np.abs(record.units[-2:]).max()
        if plan.watch_stiffness and ahead > STIFF_STEPS * (size if size <= DENSE_UNKNOWNS else 8):
            raise Stiff
        may_be_banded = plan.structure == "dense" and plan.forgets and not plan.is_fixed
        if may_be_banded and plan.order > self.equations.top + 2 and min(ahead, self.steps) > CRAWLING_STEPS:
            raise IllConditioned("the budget does not allow shorter steps")

    def _check(self, status: int, record: Record, chain: Chain, end: float) -> None:
        time = record.times[-1]
        chatters = False
        if status == stepping.SWITCHED:
            self.restarts += 1
            self.switched.append(time)
            chatters = len(self.switched) == CHATTER and abs(time - self.switched[0]) < 1e-4 * (end - time)
        if status <= stepping.SWITCHED and self.steps <= self.plan.max_steps and not chatters:
            return
        before = [part for part in chain.parts[-2:-1] if not callable(part)]
        message = self._failure(status, chatters, time * chain.direction, [*before, record])
        if self.plan.constant_diffusion and not self.plan.is_fixed:
            message += (
                "; or leave `calibration` unset, since one diffusion cannot serve steps of very different lengths"
            )
        raise Halted(message, time * chain.direction)

    def _failure(self, status: int, chatters: bool, position: float, records: list[Record]) -> str:
        plan, size, problem = self.plan, self.layout.size, self.equations.problem
        place = f"{problem.variables[0]} = {position:.7g}"
        if chatters:
            return f"the solution switches back and forth near {place}, too fast for any budget; {SMOOTH_IT}"
        units = np.concatenate([record.units for record in records])
        if status <= stepping.SWITCHED:
            remedy = "" if plan.max_steps == affordable_steps(size, plan.order) else ", or raise `max_steps`"
            return (
                f"the budget of {plan.max_steps:,} steps ran out at {place}, with steps of {abs(units[-1]):.0e}; "
                f"shorten the domain or loosen `tolerance`{remedy}"
            )
        if plan.is_fixed:
            return f"the computed solution diverges near {place} with these steps; raise `steps`, or leave it unset"
        slots = np.array([self.equations.slot(term) for term in state_terms(problem)])
        held, levels = np.concatenate([record.means[:, slots] for record in records]), slots // size
        with np.errstate(all="ignore"):
            states = held * factorials(plan.order + 1)[levels] / units[:, None] ** levels
        parameters = self.tape.registers[INPUTS + len(self.equations.inputs) :][: len(problem.parameters)]
        if message := blow_up(problem, parameters, position, place, units, states):
            return message
        if status == stepping.OVERFLOW:
            return (
                f"the solution or a derivative passes {stepping.LARGEST:.0e} near {place}, which is more than the "
                "filter can hold; look for a singular point there, end the domain before it, or change the units"
            )
        if status == stepping.NOT_FINITE:
            return (
                f"the equations are singular or undefined just past {place}; look for a division by zero, or a root "
                "or logarithm of a negative number"
            )
        remedy = f", or {SMOOTH_IT}" if len(self.tape.switches) else ""
        return f"no step from {place} meets the tolerance, however short; look for a singular point there{remedy}"


def drifting_chain(equations: Equations, order: int, times: Array, direction: float) -> Chain:
    """The zeroth-order filter's covariance on a mesh, with the same noise in each step. It needs no evaluation."""
    layout, nodes, steps = Layout(order, equations.size, 1, 1, equations.top + 1), len(times), np.diff(times)
    record, units = layout.record(nodes), np.append(steps[0], steps) * direction
    record.times[:], record.units[:], record.amplitudes[:], record.observed[:] = times, units, 1, 1
    transitions = binomials(order) * (units / np.roll(units, 1))[:, None, None] ** np.arange(order + 1)
    slopes = np.zeros((nodes, 1, layout.reach))
    slopes[..., -1] = 1
    noises, residuals = np.tile(noise_factor(order), (nodes, 1, 1)), np.zeros((nodes, equations.size))
    filter_linear(record, transitions, noises, np.zeros((nodes, 0)), slopes, residuals, layout.rows(order + 2))
    return Chain(layout, [record], times, units, direction)
