"""The vector families by name: how each is written, and what it observes."""

from typing import NamedTuple

from thetahat.families.traits import Event


class Vector(NamedTuple):
    """How a vector family is written, its mass or density, and its match in scipy.stats and in R."""

    signature: str
    example: str
    formula: str
    scipy: str
    r: str
    event: Event
    #: Whether its argument holds Dirichlet concentrations, and not a simplex of chances.
    concentrations: bool
    #: Whether its own parameters take the place of an intercept in its argument, as cuts do.
    absorbs_intercept: bool = False

    @property
    def argument(self) -> str:
        """The name of its one argument."""
        return self.signature.partition("(")[2][:-1]


VECTORS = {
    "categorical": Vector(
        "categorical(p)",
        "x ~ categorical(p)",
        "p[x], for a column of labels x",
        "multinomial(1, p)",
        "dmultinom(y, 1, p)",
        Event.LABEL,
        concentrations=False,
    ),
    "ordered_logit": Vector(
        "ordered_logit(eta)",
        'y ~ ordered_logit(b*x, levels=("Low", "Medium", "High"))',
        "P(y <= k) = expit(cut[k] - eta), for a column of ordered labels y",
        "",
        'MASS::polr(method="logistic")',
        Event.LABEL,
        concentrations=False,
        absorbs_intercept=True,
    ),
    "ordered_probit": Vector(
        "ordered_probit(eta)",
        'y ~ ordered_probit(b*x, levels=("Low", "Medium", "High"))',
        "P(y <= k) = Phi(cut[k] - eta), for a column of ordered labels y",
        "",
        'MASS::polr(method="probit")',
        Event.LABEL,
        concentrations=False,
        absorbs_intercept=True,
    ),
    "multinomial": Vector(
        "multinomial(p)",
        "(a, b, c) ~ multinomial(p)",
        "n! prod p[j]^y[j] / y[j]!, with n = sum y[j]",
        "multinomial(n, p)",
        "dmultinom(y, n, p)",
        Event.COUNTS,
        concentrations=False,
    ),
    "dirichlet": Vector(
        "dirichlet(alpha)",
        "(a, b, c) ~ dirichlet(alpha)",
        "prod y[j]^(alpha[j] - 1) / B(alpha)",
        "dirichlet(alpha)",
        "extraDistr::ddirichlet(y, alpha)",
        Event.COMPOSITION,
        concentrations=True,
    ),
    "dirichlet_multinomial": Vector(
        "dirichlet_multinomial(alpha)",
        "(a, b, c) ~ dirichlet_multinomial(alpha)",
        "n! B(y + alpha) / (B(alpha) prod y[j]!)",
        "dirichlet_multinomial(alpha, n)",
        "extraDistr::ddirmnom(y, n, alpha)",
        Event.COUNTS,
        concentrations=True,
    ),
}
