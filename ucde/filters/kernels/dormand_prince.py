"""Many solves of one explicit system, by the Runge-Kutta pair of orders 5 and 4 of Dormand and Prince (1980)."""

import numpy as np

from ucde.filters.kernels.interpreter import CLOCK, INPUTS, TIME, Tape, execute
from ucde.filters.kernels.jit import inner, kernel
from ucde.marginals import Array

STAGES = 7
NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
WEIGHTS = np.array([
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
])  # fmt: skip
ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
FIRST_STEP, LONGEST_STEP = 1e-2, 1 / 16  # of the range; the search for pulses counts on the second
INSIDE = 1e-9  # of a step: how far from its ends the switches are read, so that they are on its side


@inner
def _slope(tape: Tape, time: float, clock: float, slopes: Array, stage: int) -> None:
    """At the state in the registers."""
    size, count = len(tape.outputs), slopes.shape[1]
    tape.registers[TIME], tape.registers[CLOCK] = time, clock
    execute(tape.code, tape.registers, tape.data, tape.needed)
    for slot in range(count - size):
        slopes[stage, slot] = tape.registers[INPUTS + slot + size]
    for i in range(size):
        slopes[stage, count - size + i] = -tape.registers[tape.outputs[i]]


@inner
def _try_step(tape: Tape, time: float, length: float, state: Array, floors: Array, slopes: Array) -> float:
    """The relative error. The new state is left in the registers, and its slope in the last stage."""
    for stage in range(1, STAGES):
        for slot in range(len(state)):
            change = 0.0
            for earlier in range(stage):
                change += WEIGHTS[stage, earlier] * slopes[earlier, slot]
            tape.registers[INPUTS + slot] = state[slot] + length * change
        _slope(tape, time + NODES[stage] * length, time + min(NODES[stage], 1 - INSIDE) * length, slopes, stage)
    squares = 0.0
    for slot in range(len(state)):
        error = 0.0
        for stage in range(STAGES):
            error += ERRORS[stage] * slopes[stage, slot]
        squares += (length * error / (abs(state[slot]) + abs(tape.registers[INPUTS + slot]) + floors[slot])) ** 2
    return np.sqrt(squares) if squares < np.inf else np.inf


@kernel
def solve_each(
    tape: Tape,
    parameters: Array,
    states: Array,
    stops: Array,
    floors: Array,
    tolerance: float,
    most_steps: int,
    slots: Array,
    slopes: Array,
    results: Array,
) -> None:
    """Advance each of the `states` from the first stop to the last, and keep the inputs `slots` at every stop.

    `results` are (members, stops, slots), and stay as they are past the place where a member runs out of steps.
    """
    size, count, span = len(tape.outputs), states.shape[1], stops[-1] - stops[0]
    for member in range(len(states)):
        state, time, wanted, steps = states[member], stops[0], FIRST_STEP * span, 0
        for i in range(parameters.shape[1]):
            tape.registers[INPUTS + count + size + i] = parameters[member, i]
        for slot in range(count):
            tape.registers[INPUTS + slot] = state[slot]
        for stop in range(len(stops)):
            while time < stops[stop] and steps < most_steps and wanted > 1e-14 * span:
                length = min(wanted, stops[stop] - time)
                error, steps = _try_step(tape, time, length, state, floors, slopes) / tolerance, steps + 1
                if error > 1 or length == wanted:
                    wanted = min(length * min(max(0.9 * (error + 1e-10) ** -0.2, 0.2), 5.0), LONGEST_STEP * span)
                if error <= 1:
                    time = stops[stop] if length == stops[stop] - time else time + length
                    for slot in range(count):
                        state[slot], slopes[0, slot] = tape.registers[INPUTS + slot], slopes[STAGES - 1, slot]
            if time < stops[stop]:
                break
            _slope(tape, time, time + INSIDE * wanted, slopes, 0)  # afresh, since the equations may jump here
            for column in range(len(slots)):
                slot = slots[column]
                results[member, stop, column] = state[slot] if slot < count else slopes[0, slot - size]
            steps -= 1
