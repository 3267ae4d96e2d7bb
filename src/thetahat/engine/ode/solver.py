"""A batch of trajectories, taken from switch to switch. A `Routine` makes the steps between them."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.implicit import compute
from thetahat.engine.ode import methods
from thetahat.engine.ode.augmented import AugmentedSystem
from thetahat.engine.ode.methods import (
    CROSSED_BY,
    HALT,
    HORIZON,
    LARGEST,
    LAST_STOP,
    POINT,
    RECORDED,
    SETTINGS,
    STEP,
    STEPS_LEFT,
    TOLERANCE,
    Halt,
)
from thetahat.engine.ode.switches import CLOCK
from thetahat.engine.program import can_compile
from thetahat.engine.routine import spans
from thetahat.numerics.arrays import Array, Index

#: Times closer than this share of their size may be in either order after rounding.
_ROUNDING = 16 * np.finfo(float).eps
#: The steps that a switch adds to a trajectory's allowance: enough for a bisection.
_STEPS_PER_SWITCH = 60
#: A trajectory that crosses back this many times in a row, each within this many times the width of the bisection's
#: last interval, is sliding along a switch. It has no solution in the usual sense.
_MOST_BOUNCES, _BOUNCE = 8, 1e3


class SolverLimits(NamedTuple):
    """How closely to solve, and when to give a trajectory up."""

    #: The relative error of a step, for the states and for their derivatives.
    tolerance: float
    sensitivity_tolerance: float
    #: Beyond one for each time that is asked for.
    most_steps: int
    most_switches: int


def solve(system: AugmentedSystem, arguments: Array, stops: Array, limits: SolverLimits) -> Array:
    """The components at the stops, shape (stops, components, trajectories). They are NaN from where a solve failed.

    `arguments` has a column for each trajectory: the system's arguments, then the direction. `stops` rise along the
    first axis, from 0 or more. Of equal stops only the first gets its values.
    """
    with np.errstate(all="ignore"):
        return _Trajectories(system, arguments, stops, limits).run()


@lru_cache(maxsize=256)
def _stepper(system: AugmentedSystem, stiff: bool, compiled: bool) -> Callable[[Array, Array, Array], None]:
    routine = methods.rosenbrock(system) if stiff else methods.runge_kutta(system)
    if not compiled:
        return routine
    from thetahat.engine.kernel.stepper import CompiledRoutine, is_compilable

    return CompiledRoutine(routine) if is_compilable(routine) else routine


@lru_cache(maxsize=256)
def _places(system: AugmentedSystem) -> dict[Expr, slice]:
    return spans(methods.kept_registers(system))


class _Trajectories:
    """`memory` has the methods' kept registers along its first axis, and the trajectories along its second."""

    def __init__(self, system: AugmentedSystem, arguments: Array, stops: Array, limits: SolverLimits) -> None:
        self.system, self.stops, self.limits = system, stops, limits
        self.places = _places(system)
        count = arguments.shape[1]
        self.memory = np.zeros((max(place.stop for place in self.places.values()), count))
        self.stiff = np.zeros(count, dtype=bool)
        self.bounces = np.zeros(count)
        self.modes = self[SETTINGS][len(arguments) :]

        self[SETTINGS][: len(arguments)] = arguments
        self[POINT][:] = system.initial(self[SETTINGS])
        self[LARGEST][:] = np.abs(self[POINT])
        has_derivatives = len(system.components) > len(system.system.rates)
        self[TOLERANCE][:] = limits.sensitivity_tolerance if has_derivatives else limits.tolerance
        self[STEP][:] = self[HORIZON][:] = self[CROSSED_BY][:] = np.inf
        self[STEPS_LEFT][:] = limits.most_steps + len(stops)
        self[LAST_STOP][:] = stops[-1]
        self.outputs = np.full((len(stops), len(system.components), count), np.nan)
        self.outputs[0] = np.where(stops[0] == 0, self[POINT], np.nan)

    def __getitem__(self, register: Expr) -> Array:
        return self.memory[self.places[register]]

    def run(self) -> Array:
        system = self.system
        going = np.flatnonzero(self.stops[-1] > 0)
        if system.modes:  # a switch at the initial time is passed like any other, for the sake of its jump
            self.modes[:] = system.due_modes(-self._instant(), self[POINT], self[SETTINGS])
        for _ in range(self.limits.most_switches):
            if system.modes or system.switched.stops:
                self._pass_switches(going)
            before = self[CLOCK][0, going]
            self._advance(going[~self.stiff[going]], stiff=False)
            self.stiff |= self[HALT][0] == Halt.STIFF
            self[HALT][self[HALT] == Halt.STIFF] = Halt.NONE
            self._advance(going[self.stiff[going]], stiff=True)
            if system.switched.watched:
                self._cross(going, before)
            going = np.flatnonzero((self[HALT][0] == Halt.NONE) & (self[RECORDED][0] < self.stops[-1]))
            if not len(going):
                break
        return self.outputs

    def _advance(self, chosen: Index, stiff: bool) -> None:
        if not len(chosen):
            return
        stepper = _stepper(self.system, stiff, can_compile())
        if len(chosen) == self.memory.shape[1]:
            stepper(self.memory, self.stops, self.outputs)
            return
        memory, stops, outputs = (array.take(chosen, axis=-1) for array in (self.memory, self.stops, self.outputs))
        stepper(memory, stops, outputs)
        self.memory[:, chosen] = memory
        self.outputs[..., chosen] = outputs

    def _instant(self) -> Array:
        """A time so short that nothing happens in it, but long enough to show despite rounding."""
        system = self.system.system
        origin = compute([system.origin], dict(zip(system.blanks, self[SETTINGS], strict=False)))[0]
        return np.asarray(_ROUNDING * (np.abs(origin) + self[CLOCK]) + 1e-100 * self[LAST_STOP])

    def _pass_switches(self, going: Index) -> None:
        """Take the modes that hold an instant later, with their jumps, and find the next time to stop at."""
        system = self.system
        instant = self._instant()[:, going]
        clock, point, settings = (self[register][:, going] for register in (CLOCK, POINT, SETTINGS))
        modes = settings[len(settings) - len(system.modes) :]
        ahead = point + instant * system.rates(clock, point, settings) if system.switched.watched else point
        due = system.due_modes(clock + instant, np.where(np.isfinite(ahead), ahead, point), settings)
        for switch, (followers, jump) in enumerate(zip(system.followers, system.jumps, strict=True)):
            changing = modes[switch] != due[switch]
            if not changing.any():
                continue
            next_modes = modes.copy()
            next_modes[followers] = np.where(changing, due[followers], modes[followers])
            if jump is not None:
                point = np.where(changing, jump(clock, point, settings, next_modes), point)
            modes[:] = next_modes
        times = system.stops(clock + instant, point, settings)
        self[HORIZON][0, going] = times.min(axis=0, where=times > clock + instant / 2, initial=np.inf)
        self[POINT][:, going] = point
        self[SETTINGS][:, going] = settings
        self[STEPS_LEFT][0, going] += _STEPS_PER_SWITCH

    def _cross(self, going: Index, before: Array) -> None:
        """Carry the trajectories that have halted just short of a crossing past it, by a step of Euler's method."""
        halted = self[HALT][0, going] == Halt.CROSSING
        at = going[halted]
        clock, point, settings = (self[register][:, at] for register in (CLOCK, POINT, SETTINGS))
        width = self[CROSSED_BY][:, at] - clock
        span = np.minimum(4 * width, self[HORIZON][:, at] - clock)
        self[POINT][:, at] = point + span * self.system.rates(clock, point, settings)
        self[CLOCK][:, at] = clock + span
        self[CROSSED_BY][:, at] = np.inf
        self[STEP][:, at] = np.maximum(self[STEP][:, at], _BOUNCE * width)
        self.bounces[at] = np.where(clock[0] - before[halted] < _BOUNCE * width[0], self.bounces[at] + 1, 0)
        self[HALT][0, at] = np.where(self.bounces[at] > _MOST_BOUNCES, Halt.FAILED, Halt.NONE)
