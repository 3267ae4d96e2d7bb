"""Each primitive's compiled form, and what it costs."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from thetahat.engine import ops
from thetahat.engine.graph import CONSTANT, ONE, Expr, Primitive
from thetahat.engine.kernel import elementary, special
from thetahat.engine.kernel.code import Value, muladd, select
from thetahat.engine.kernel.library import c_function
from thetahat.engine.kernel.voigt import voigt_part
from thetahat.engine.special.voigt import voigt_imag, voigt_real


class Form(NamedTuple):
    """How to write an operation, and about how many vector instructions it runs."""

    write: Callable[..., Value]
    cost: int = 1


def _times(a: Value, b: Value) -> Value:
    return a * a if a is b else select(a.compare("une", 0) & b.compare("une", 0), a * b, 0)


def _series(x: Value, *coefficients: Value) -> Value:
    return reduce(lambda total, coefficient: muladd(total, x, coefficient), reversed(coefficients))


def _indicator(predicate: str) -> Form:
    return Form(lambda a, b: select(a.compare(predicate, b), 1, 0))


def _extreme(predicate: str) -> Form:
    return Form(lambda a, b: select(a.compare(predicate, b) | a.compare("uno", a), a, b), 3)


_FORMS: dict[Primitive, Form] = {
    ops.add: Form(operator.add),
    ops.subtract: Form(operator.sub),
    ops.multiply: Form(operator.mul),
    ops.times: Form(_times, 2),
    ops.divide: Form(operator.truediv, 4),
    ops.negative: Form(operator.neg),
    ops.power: Form(elementary.power, 90),
    ops.series: Form(_series, 8),
    ops.sqrt: Form(lambda x: x.intrinsic("sqrt"), 4),
    ops.exp: Form(elementary.exp, 30),
    ops.expm1: Form(elementary.expm1, 30),
    ops.log: Form(elementary.log, 40),
    ops.log1p: Form(elementary.log1p, 45),
    ops.log1mexp: Form(elementary.log1mexp, 100),
    ops.gap: Form(elementary.gap, 2),
    ops.logaddexp: Form(elementary.logaddexp, 80),
    ops.expit: Form(elementary.expit, 35),
    ops.log_expit: Form(elementary.log_expit, 80),
    ops.tanh: Form(elementary.tanh, 35),
    ops.sin: Form(partial(c_function, "sin"), 300),
    ops.cos: Form(partial(c_function, "cos"), 300),
    ops.tan: Form(partial(c_function, "tan"), 300),
    ops.arctan: Form(partial(c_function, "atan"), 300),
    ops.arcsin: Form(partial(c_function, "asin"), 300),
    ops.arccos: Form(partial(c_function, "acos"), 300),
    ops.arctan2: Form(partial(c_function, "atan2"), 300),
    ops.sinh: Form(elementary.sinh, 70),
    ops.cosh: Form(elementary.cosh, 40),
    ops.lambertw: Form(elementary.lambertw, 220),
    voigt_real: Form(partial(voigt_part, False), 80),  # the parts share their work, so each counts for a share of it
    voigt_imag: Form(partial(voigt_part, True), 40),
    ops.erf: Form(partial(c_function, "erf"), 300),
    ops.ndtr: Form(special.ndtr, 75),
    ops.log_ndtr: Form(special.log_ndtr, 120),
    ops.normal_hazard: Form(special.normal_hazard, 80),
    ops.normal_hazard_slope: Form(special.normal_hazard_slope, 120),
    ops.normal_ratio: Form(special.normal_ratio, 120),
    ops.lgamma: Form(special.lgamma, 120),
    ops.digamma: Form(special.digamma, 90),
    ops.polygamma: Form(lambda _, x: special.trigamma(x), 60),
    ops.less: _indicator("olt"),
    ops.seam: _indicator("olt"),
    ops.peak: Form(lambda value, *_: value),
    ops.less_equal: _indicator("ole"),
    ops.equal: _indicator("oeq"),
    ops.sign: Form(lambda x: select(x > 0, 1, select(x < 0, -1, abs(x))), 3),
    ops.floor: Form(lambda x: x.intrinsic("floor")),
    ops.absolute: Form(abs),
    ops.minimum: _extreme("olt"),
    ops.maximum: _extreme("ogt"),
    ops.where: Form(lambda condition, yes, no: select(condition.compare("une", 0), yes, no), 2),
}


def form(node: Expr) -> Form | None:
    """The compiled form of a node's operation, if it has one."""
    if node.op is ops.polygamma and node.args[0] is not ONE:
        return None
    if node.op is ops.power and node.args[1].op is CONSTANT and elementary.is_multiplied_out(node.args[1].number):
        return Form(elementary.power, 2)
    return _FORMS.get(node.op)
