"""The step loop of the Gauss-Markov Runge-Kutta methods."""

from ucde.filters.kernels.interpreter import CLOCK, INPUTS, TIME, Tape, execute
from ucde.filters.kernels.jit import kernel
from ucde.marginals import Array


@kernel
def take_steps(
    tape: Tape, times: Array, clocks: Array, weights: Array, state: Array, slopes: Array, starts: Array
) -> None:
    """Advance `state`, the derivatives below the highest, and keep each step's start and its slopes times the step.

    `times` and `clocks` are (steps, stages + 1). Row s of `weights` gives the mean at stage s, or at the step's end.
    """
    size, stages = len(tape.outputs), weights.shape[1]
    for step in range(len(times)):
        length = times[step, stages] - times[step, 0]
        for slot in range(len(state)):
            starts[step, slot] = state[slot]
        for stage in range(stages + 1):
            for slot in range(len(state)):
                state[slot] = starts[step, slot]
                for earlier in range(stage):
                    state[slot] += weights[stage, earlier] * slopes[step, earlier, slot]
                tape.registers[INPUTS + slot] = state[slot]
            if stage == stages:
                break
            for i in range(size):
                tape.registers[INPUTS + len(state) + i] = 0.0
            tape.registers[TIME], tape.registers[CLOCK] = times[step, stage], clocks[step, stage]
            execute(tape.code, tape.registers, tape.data, tape.needed)
            for slot in range(len(state) - size):
                slopes[step, stage, slot] = length * state[slot + size]
            for i in range(size):
                slopes[step, stage, len(state) - size + i] = -length * tape.registers[tape.outputs[i]]
