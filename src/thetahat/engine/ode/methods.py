"""One step of each of the two methods, with its error test, as a `Routine`.

The explicit one is Dormand and Prince's pair of order 8 (DOP853; Hairer, Nørsett and Wanner 1993, section II.10). The
one for stiff problems is the Rosenbrock method Rodas5P, of order 5 (Steinebach 2023).

Errors are relative to each component's own size, and steps to the times asked for, so no unit matters.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr, parameter
from thetahat.engine.ode.augmented import AugmentedSystem
from thetahat.engine.ode.switches import CLOCK
from thetahat.engine.ops import equal, maximum, minimum, sqrt, where
from thetahat.engine.routine import OUTPUT, STOP, Assign, AssignCall, AssignSum, Instruction, Routine


class Halt(IntEnum):
    """Why a trajectory has stopped short of its HORIZON and its last stop."""

    NONE = 0
    #: A watched margin turns negative just ahead.
    CROSSING = 1
    STIFF = 2
    FAILED = 3


def _register(name: str) -> Expr:
    return parameter(f"@{name}")


#: The components, the largest size that each has had, and the `settings` of the system.
POINT, LARGEST, SETTINGS = map(_register, ("point", "largest", "settings"))
#: The length of the next step, and how many more may be tried.
STEP, STEPS_LEFT = map(_register, ("step", "steps left"))
#: The time to stop at, the last stop that has its output, and the earliest time known to lie beyond a crossing.
HORIZON, RECORDED, CROSSED_BY = map(_register, ("horizon", "recorded", "crossed by"))
TOLERANCE, HALT = map(_register, ("tolerance", "halt"))
#: The last stop, and a running count of the steps that stability has limited.
LAST_STOP, STIFF_STEPS = map(_register, ("last stop", "stiff steps"))

_ACTIVE, _SPAN, _END, _TIME, _ACCEPTED = map(_register, ("active", "span", "end", "time", "accepted"))
_RATE, _TRIAL, _NEW, _SIZE, _WEIGHT = map(_register, ("rate", "trial", "new", "size", "weight"))
_ERROR, _FIRST, _SECOND, _CROSSED = map(_register, ("error", "first", "second", "crossed"))

_TARGET = minimum(STOP, HORIZON)
_RUNNING = equal(HALT, Halt.NONE) * (CLOCK < _TARGET)
#: A crossing is located to within this time.
RESOLUTION = 0.1 * TOLERANCE * STOP

#: A component that has fallen below this share of its largest size is held to an absolute error.
_FLOOR_SHARE = 1e-4
#: An error that is negligible in any units.
_TINY = 1e-150
#: A component that starts from 0 as a high or fractional power of the time has the same relative error in a first step
#: of any length. That error is ignored in a step shorter than this share of the way to the next stop.
_FIRST_STEP_SHARE = 1e-9
#: The usual safety factor, and the limits on the change of the step.
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.1, 6.0
#: Steps have collapsed if the step times the fastest rate is this many times the eighth root of the tolerance, which is
#: about three times what accuracy alone allows; or if it is over half of the method's limit of stability.
_COLLAPSED, _NEARLY_UNSTABLE = 15.0, 3.0
_MOST_ENLARGED = 100.0
#: The method changes after this many such steps, unless fewer than the second number would finish the work.
_MOST_STIFF_STEPS, _FEW_STEPS = 10, 100
#: The error that is put down to a step across a pole. It about halves the step.
_POLE_ERROR = 100.0
#: Rounding errors hold back a step that is shorter than this share of the time so far, and a trajectory that takes
#: many such steps seldom recovers. So each counts as this many of those that are allowed.
_CRAWLING, _CRAWLING_COST = minimum(1e-15 / TOLERANCE, 1e-7), 50
#: A trajectory has failed once its step is lost in rounding: that of the time, or at the start that of the stop.
_LEAST_STEP = 1e-15 * CLOCK + 1e-30 * STOP
#: The Rosenbrock method's error estimate is of a lower order than its solution, and so overstates its error more.
_STIFF_SLACK = 10.0

_GAMMA = 0.21193756319429014
_NODES = (0.0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1.0, 1.0, 1.0)
_TIME_WEIGHTS = (_GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069, 0, 0, 0)
_SIXTH = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256, 0.030198172008377946)
# fmt: off
_POINT_WEIGHTS = (
    (),
    (3.0,),
    (2.849394379747939, 0.45842242204463923),
    (-6.954028509809101, 2.489845061869568, -10.358996098473584),
    (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
    _SIXTH,
    (*_SIXTH, 1.0),
    (*_SIXTH, 1.0, 1.0),
)
_RATE_WEIGHTS = (
    (),
    (-14.155112264123755,),
    (-17.97296035885952, -2.859693295451294),
    (147.12150275711716, -1.41221402718213, 71.68940251302358),
    (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
    (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125, -0.6610691825249471),
    (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783, -19.097331116725623,
     -28.087943162872662),
    (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047, -40.06618937091002,
     -54.66780262877968, -9.48861652309627),
)
# fmt: on


def kept_registers(system: AugmentedSystem) -> dict[Expr, int]:
    """The registers that last from one run to the next, with their sizes."""
    scalars = (CLOCK, STEP, STEPS_LEFT, HORIZON, RECORDED, CROSSED_BY, TOLERANCE, HALT, LAST_STOP, STIFF_STEPS)
    size = len(system.components)
    return {**dict.fromkeys(scalars, 1), POINT: size, LARGEST: size, SETTINGS: len(system.settings)}


def runge_kutta(system: AugmentedSystem) -> Routine:
    """The explicit method. It halts a trajectory whose steps collapse."""
    from scipy.integrate import DOP853 as tableau

    slopes = [_RATE, *(_register(f"slope {stage}") for stage in range(1, tableau.n_stages + 1))]
    step = _choose_span(system)
    for stage in range(1, tableau.n_stages):
        step += [
            Assign(_TIME, CLOCK + float(tableau.C[stage]) * _SPAN),
            Assign(_TRIAL, POINT + _SPAN * _combination(tableau.A[stage], slopes)),
            AssignCall(slopes[stage], system.rates, (_TIME, _TRIAL, SETTINGS)),
        ]
    step += [
        Assign(_NEW, POINT + _SPAN * _combination(tableau.B, slopes)),
        AssignCall(slopes[-1], system.rates, (_END, _NEW, SETTINGS)),
        *_weigh(system, TOLERANCE),
        AssignSum(_FIRST, (_WEIGHT * _SPAN * _combination(tableau.E5, slopes)) ** 2),
        AssignSum(_SECOND, (_WEIGHT * _SPAN * _combination(tableau.E3, slopes)) ** 2),
        Assign(_ERROR, _FIRST / sqrt(_FIRST + 0.01 * _SECOND + _TINY)),
        *_count_stiff_steps(slopes[-1] - slopes[-2]),
        *_refuse_poles(system),
        *_conclude(system, _eighth_root(_ERROR)),
        Assign(_RATE, where(_ACCEPTED, slopes[-1], _RATE)),
    ]
    is_stiff = (STIFF_STEPS > _MOST_STIFF_STEPS) * (_FEW_STEPS * STEP < LAST_STOP - CLOCK)
    step.append(Assign(HALT, where(_ACTIVE * is_stiff * equal(HALT, Halt.NONE), Halt.STIFF, HALT)))
    return _routine(system, step)


def rosenbrock(system: AugmentedSystem) -> Routine:
    """The method for stiff problems, in the form that needs no product with the Jacobian (Hairer and Wanner, IV.7)."""
    factorise, solve = system.linear_solver
    diagonal, coefficients, time_slopes, right = map(_register, ("diagonal", "coefficients", "time slopes", "right"))
    increments = [_register(f"increment {stage}") for stage in range(len(_NODES))]
    step = [
        *_choose_span(system),
        AssignCall(_RATE, system.rates, (CLOCK, POINT, SETTINGS)),
        AssignCall(time_slopes, system.time_slopes, (CLOCK, POINT, SETTINGS)),
        Assign(diagonal, 1 / (_GAMMA * _SPAN)),
        AssignCall(coefficients, factorise, (CLOCK, POINT, SETTINGS, diagonal)),
    ]
    for stage, increment in enumerate(increments):
        if stage:
            step += [
                Assign(_TIME, CLOCK + _NODES[stage] * _SPAN),
                Assign(_TRIAL, POINT + _combination(_POINT_WEIGHTS[stage], increments)),
                AssignCall(right, system.rates, (_TIME, _TRIAL, SETTINGS)),
            ]
        earlier = _GAMMA * diagonal * _combination(_RATE_WEIGHTS[stage], increments)
        step += [
            Assign(right, (right if stage else _RATE) + earlier + _TIME_WEIGHTS[stage] * _SPAN * time_slopes),
            AssignCall(increment, solve, (coefficients, right)),
        ]
    root = _eighth_root(_ERROR)
    step += [
        Assign(_NEW, _TRIAL + increments[-1]),
        *_weigh(system, _STIFF_SLACK * TOLERANCE),
        AssignSum(_ERROR, (_WEIGHT * increments[-1]) ** 2),
        Assign(_ERROR, sqrt(_ERROR)),
        *_refuse_poles(system),
        *_conclude(system, root * sqrt(root)),  # the power 3/16 is as good as 1/5, and quicker
    ]
    return _routine(system, step)


def _routine(system: AugmentedSystem, step: Sequence[Instruction]) -> Routine:
    is_due = (STOP <= CLOCK) * (RECORDED < STOP)
    record = [Assign(OUTPUT, where(is_due, POINT, OUTPUT)), Assign(RECORDED, where(is_due, STOP, RECORDED))]
    begin = [AssignCall(_RATE, system.rates, (CLOCK, POINT, SETTINGS))]
    return Routine(kept_registers(system), begin, _RUNNING, step, record)


def _combination(weights: Iterable[float], registers: Sequence[Expr]) -> Expr:
    return sum((float(weight) * register for weight, register in zip(weights, registers, strict=False)), ZERO)


def _eighth_root(x: Expr) -> Expr:
    return sqrt(sqrt(sqrt(x)))


def _choose_span(system: AugmentedSystem) -> list[Instruction]:
    """A step ends at the next stop at the latest. Once a crossing lies ahead, steps bisect the way to it."""
    room = _TARGET - CLOCK
    span = minimum(STEP, room)
    if system.switched.watched:
        span = minimum(span, (CROSSED_BY - CLOCK) / 2)
    return [
        Assign(_ACTIVE, _RUNNING),
        Assign(_SPAN, where(_ACTIVE, span, 0)),
        Assign(_END, where(room > _SPAN, CLOCK + _SPAN, _TARGET)),
    ]


def _weigh(system: AugmentedSystem, tolerance: Expr) -> list[Instruction]:
    """The reciprocal of the error that each component may have."""
    size = maximum(abs(_NEW), abs(POINT)) + _FLOOR_SHARE * LARGEST
    is_excused = equal(LARGEST + abs(_RATE), 0) * (_SPAN < _FIRST_STEP_SHARE * (_TARGET - CLOCK))
    return [
        Assign(_SIZE, maximum(abs(_NEW), LARGEST)),
        AssignCall(_WEIGHT, system.negligible, (_SIZE, SETTINGS)),
        Assign(_WEIGHT, (1 - is_excused) / (tolerance * (size + _WEIGHT) + _TINY)),
    ]


def _count_stiff_steps(rate_change: Expr) -> list[Instruction]:
    """The last stage and the new point share their time, so their rates show the fastest one (Hairer and Wanner, IV.2).

    A step that was cut short to end at a stop says nothing. Near the limit of stability the error estimate passes
    through 0, so there it is enlarged.
    """
    limit = minimum(_COLLAPSED * _eighth_root(TOLERANCE), _NEARLY_UNSTABLE)
    counted = where(limit**2 < _FIRST, STIFF_STEPS + 1, maximum(STIFF_STEPS - 0.5, 0))
    return [
        AssignSum(_FIRST, (_WEIGHT * _SPAN * rate_change) ** 2),
        AssignSum(_SECOND, (_WEIGHT * (_NEW - _TRIAL)) ** 2),
        Assign(_FIRST, _FIRST / (_SECOND + _TINY)),
        Assign(_ERROR, _ERROR * minimum(1 + (_FIRST / _NEARLY_UNSTABLE**2) ** 4, _MOST_ENLARGED)),
        Assign(STIFF_STEPS, where(equal(_SPAN, STEP) * (_ERROR <= 1), counted, STIFF_STEPS)),
    ]


def _refuse_poles(system: AugmentedSystem) -> list[Instruction]:
    """With a small K, a step of -S/(K + S) can jump over S = 0 and the pole behind it, and see no error."""
    if not system.denominators.outputs:
        return []
    before, after = map(_register, ("denominators before", "denominators after"))
    return [
        AssignCall(before, system.denominators, (CLOCK, POINT, SETTINGS)),
        AssignCall(after, system.denominators, (_END, _NEW, SETTINGS)),
        AssignSum(_FIRST, before * after < 0),
        Assign(_ERROR, where(_FIRST, maximum(_ERROR, _POLE_ERROR), _ERROR)),
    ]


def _conclude(system: AugmentedSystem, excess: Expr) -> list[Instruction]:
    """Accept or reject the step, and choose the next. `excess` is the factor by which the step was too long."""
    is_accurate = _ERROR <= 1
    instructions: list[Instruction] = []
    is_clear = ONE
    if system.switched.watched:
        is_clear = equal(_CROSSED, 0)
        is_crossing = _ACTIVE * (1 - is_clear) * maximum(is_accurate, _SPAN < RESOLUTION)
        instructions += [
            AssignCall(_CROSSED, system.violations, (_END, _NEW, SETTINGS)),
            Assign(CROSSED_BY, where(is_crossing, _END, CROSSED_BY)),
        ]
    factor = where(excess < _SAFETY / _MOST_SHRINKING, minimum(_SAFETY / excess, _MOST_GROWTH), _MOST_SHRINKING)
    was_cut_short = is_accurate * (_SPAN < STEP) * (np.inf > STEP)
    has_failed = maximum(STEPS_LEFT <= 0, STEP < _LEAST_STEP)
    halt = where(has_failed, Halt.FAILED, HALT)
    if system.switched.watched:
        halt = where((CROSSED_BY - CLOCK < RESOLUTION) * (STEPS_LEFT > 0), Halt.CROSSING, halt)
    # A state that has decayed to nothing keeps its sign, since a logarithm or a Poisson mean would refuse the other.
    is_noise = (_NEW < 0) * (POINT >= 0) * (abs(_NEW) < _STIFF_SLACK * TOLERANCE * _FLOOR_SHARE * LARGEST)
    return [
        *instructions,
        Assign(_ACCEPTED, _ACTIVE * is_accurate * is_clear),
        Assign(STEP, where(_ACTIVE, maximum(_SPAN * factor, where(was_cut_short, STEP, 0)), STEP)),
        Assign(CLOCK, where(_ACCEPTED, _END, CLOCK)),
        Assign(POINT, where(_ACCEPTED, where(is_noise, -_NEW, _NEW), POINT)),
        Assign(LARGEST, maximum(LARGEST, abs(POINT))),
        Assign(STEPS_LEFT, STEPS_LEFT - _ACTIVE * where(STEP < _CRAWLING * CLOCK, _CRAWLING_COST, 1)),
        Assign(HALT, where(_ACTIVE, halt, HALT)),
    ]
