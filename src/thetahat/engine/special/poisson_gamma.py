"""The sum of a Poisson number of gamma variables: the series for its density (Dunn and Smyth 2005), and its tails.

Each series runs over the number j of variables in the sum. Its terms are log-concave in j, and largest near a known
j. Where they vary slowly, every k-th term stands for its k neighbours. That is the trapezoid rule, whose error falls as
exp(-2π²·(width/k)²), so the cost does not grow with the number of terms that matter.
"""

import math
from collections.abc import Callable, Sequence

from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.implicit import Integral, frozen, variable
from thetahat.engine.ops import exp, floor, log, log1mexp, logaddexp, sqrt, where
from thetahat.engine.special.stable import LOG_ROOT_2PI, greater, lesser, log1pmx, stirling
from thetahat.engine.special.tails import gamma_tails, tail_primitives
from thetahat.numerics.quadrature import counting

#: Terms are taken this many to a standard deviation, which leaves an error of exp(-44).
_PER_WIDTH = 1.5
#: They reach this many standard deviations from the largest, and some terms further on the side of the longer tail.
_REACH = 9
_FURTHER = 14
#: No more terms than this are summed. Only a tail with a power within about 1e-4 of 1 needs more, and gets NaN.
_MOST_TERMS = 2_000
#: As the variables' shape goes to 0 the sum tends to a gamma, and the series' derivatives cancel. Below this shape a
#: straight line takes over, which is off by about 1e-9, and by more far out in the lower tail.
_SMALLEST_SHAPE = 1e-4


def _log_sum(term: Callable[[Expr], Expr], centre: Expr, narrowest: Expr, widest: Expr, inputs: Sequence[Expr]) -> Expr:
    """log Σ exp(term(j)) over j = 1, 2, …, if the terms' standard deviation about `centre` is between two widths."""
    first = frozen(greater(floor(centre - _REACH * widest), 1))
    stride = frozen(where(first > 1, greater(floor(narrowest / _PER_WIDTH), 1), 1))
    steps = floor((centre + _REACH * widest + _FURTHER - first) / stride)
    steps = where(steps < _MOST_TERMS, steps, math.nan)
    k = variable()
    series = Integral(term(first + stride * k), k, ZERO, steps, counting, [], [*inputs, first, stride])
    return series.log_total() + log(stride)


def _deviance(j: Expr, mean: Expr) -> Expr:
    """j·log(mean/j) - mean + j: the log of a Poisson mass at j, over its value when the mean is j."""
    return j * log1pmx((mean - j) / j, log(mean) - log(j))


def _towards_gamma(series: Expr, gamma: Expr, shape: Expr) -> Expr:
    """A series' value, or below the smallest shape the line from its value there to the gamma limit at shape 0."""
    return where(shape < _SMALLEST_SHAPE, gamma + shape / _SMALLEST_SHAPE * (series - gamma), series)


def log_density_at_mean(total_shape: Expr, shape: Expr) -> Expr:
    """log(y·f(y)) where y is the mean. Each gamma variable has `shape`, and their sum `total_shape` on average."""
    own = greater(shape, _SMALLEST_SHAPE)
    count = total_shape / own

    def term(j: Expr) -> Expr:
        return (1 + own) * _deviance(j, count) - stirling(j) - stirling(j * own)

    width = sqrt(count / (1 + own))
    series = _log_sum(term, count, width, width, [count, own]) + log(own) / 2 - 2 * LOG_ROOT_2PI
    return _towards_gamma(series, log(total_shape) / 2 - LOG_ROOT_2PI - stirling(total_shape), shape)


def _tails(total_shape: Expr, shape: Expr, log_ratio: Expr) -> tuple[Expr, Expr]:
    own = greater(shape, _SMALLEST_SHAPE)
    count = total_shape / own
    # The smaller tail is summed. Most of it lies near y, so its largest terms are near those of the density at y.
    upper = (log_ratio > 0) + (count < 1)

    def gamma_tail(a: Expr, at: Expr) -> Expr:
        tails = gamma_tails(a, at)
        return where(upper, tails.upper, tails.lower)

    def term(j: Expr) -> Expr:
        return _deviance(j, count) - stirling(j) - log(j) / 2 + gamma_tail(j * own, log_ratio + log(count / j))

    centre = count * exp(log_ratio * own / (1 + own))
    inputs = [count, own, log_ratio, upper]
    positive = _log_sum(term, centre, sqrt(centre / (1 + own)), sqrt(centre), inputs) - LOG_ROOT_2PI
    series = where(upper, positive, logaddexp(positive, -count))
    tail = lesser(_towards_gamma(series, gamma_tail(total_shape, log_ratio), shape), 0)
    rest = log1mexp(tail)
    return where(upper, rest, tail), where(upper, tail, rest)


#: (total_shape, shape, log(y/mean)), for y > 0.
poisson_gamma_tails = tail_primitives("poisson_gamma", _tails, 3, None)
