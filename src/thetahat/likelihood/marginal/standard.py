"""A latent as a function of a standard variable, which keeps its size as the latent's own spread shrinks to 0."""

from typing import NamedTuple

from thetahat.engine.graph import ONE, ZERO, Expr
from thetahat.engine.ops import exp, expit, expm1, log1p, log_ndtr, sqrt
from thetahat.engine.special.stable import LOG_ROOT_2PI, expm1mx_over, ln, log1pmx, over, stirling
from thetahat.families.base import Distribution
from thetahat.families.derived import INF, MINUS_INF, Derived
from thetahat.families.member import Member

#: Location-scale families whose quantile is slow or not smooth.
_LOCATED = ("student_t", "cauchy", "logistic", "skew_normal", "laplace")


class Standard(NamedTuple):
    """The latent, given z, and the log of √(2π) times the density of z. None: z is standard normal."""

    value: Expr
    density: Expr | None = None


def standardise(law: Distribution, z: Expr) -> Standard:
    """The latent that follows `law`, in terms of a z that ranges over the whole line."""
    if isinstance(law, Member):
        if law.name in ("normal", "lognormal"):
            value = law.args[0] + law.args[1] * z
            return Standard(value if law.name == "normal" else exp(value))
        if law.name in ("gamma", "inverse_gamma"):
            return _gamma(law, z)
        if law.name == "beta":
            return _beta(law.args[0], law.args[1], z)
        if law.name in _LOCATED:
            named = dict(zip(law.family.arguments, law.args, strict=True))
            density = law.family.logpdf(z, *(named | {"loc": ZERO, "scale": ONE}).values())
            return Standard(named["loc"] + named["scale"] * z, density + LOG_ROOT_2PI)
    assert isinstance(law, Derived)
    if law.name == "mixture" and law.support()[:2] == (MINUS_INF, INF):  # its quantile leaps from mode to mode
        value = law.mean() + sqrt(law.variance()) * z
        return Standard(value, law.logpdf_inside(value) + ln(law.variance()) / 2 + LOG_ROOT_2PI)
    return Standard(law.solve(log_ndtr(z), log_ndtr(-z)))


def _gamma(law: Member, z: Expr) -> Standard:
    shape, other = law.args
    spread = exp(-ln(shape) / 2)
    logarithm = ln(over(shape, other)) + spread * z
    return Standard(exp(logarithm if law.name == "gamma" else -logarithm), -expm1mx_over(z, spread) - stirling(shape))


def _beta(a: Expr, b: Expr, z: Expr) -> Standard:
    step, odds = sqrt(1 / a + 1 / b) * z, ln(over(a, b))

    def shortfall(share: Expr, step: Expr) -> Expr:
        """log(r) - r + 1 for r = 1/(1 + x), the ratio of the latent, or of 1 less it, to its mean."""
        x = share * expm1(step)
        return log1pmx(-x / (1 + x), -log1p(x))

    density = a * shortfall(expit(-odds), -step) + b * shortfall(expit(odds), step)
    return Standard(expit(odds + step), density + (stirling(a + b) - stirling(a) - stirling(b)))
