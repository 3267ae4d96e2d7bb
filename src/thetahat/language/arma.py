"""`arma(mean, sd, ar=(p1, p2), ma=(q))`: its arguments, and the moments of the stationary process.

    x[t] = Σ ar[k]·x[t-k] + e[t] + Σ ma[k]·e[t-k],    y = mean + x,    e ~ normal(0, sd)

The moments are graphs, for innovations of variance 1 (Brockwell and Davis 1991, sections 3.3 and 5.2).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, column_names
from thetahat.engine.ops import sqrt
from thetahat.errors import suggestion
from thetahat.families.traits import ArmaForm
from thetahat.language.covariance import dot
from thetahat.language.lag_polynomial import LagPolynomial, partial_autocorrelations, predictors_by_order
from thetahat.language.series import SeriesOrder
from thetahat.language.syntax import Node
from thetahat.tables.data import codes_of, header_of

if TYPE_CHECKING:
    from thetahat.language.expressions import ExpressionReader

ARMA = "arma"
#: The filter carries a covariance matrix of this size from row to row, with its derivatives.
MAX_ORDER = 26
_ARGUMENTS = ("mean", "sd", "ar", "ma")
_SIGNATURE = "arma(mean, sd, ar=(p1, p2), ma=(q))"


class ArmaProcess(ArmaForm):
    """A stationary Gaussian ARMA process, with its polynomials and moments."""

    @property
    def expressions(self) -> list[Expr]:
        """Everything that it holds."""
        return [self.mean, self.sd, *self.ar, *self.ma]

    @property
    def polynomials(self) -> tuple[LagPolynomial, LagPolynomial]:
        """That of the autoregression, and that of the moving average."""
        return LagPolynomial(self.ar, is_moving_average=False), LagPolynomial(self.ma, is_moving_average=True)

    def impulse_response(self, count: int) -> list[Expr]:
        """The weights of e[t], e[t-1], ... in x[t]."""
        weights = [ONE]
        for lag in range(1, count):
            own = self.ma[lag - 1] if lag <= len(self.ma) else ZERO
            weights.append(own + dot(self.ar, weights[::-1]))
        return weights[:count]

    def autocovariances(self, count: int) -> list[Expr]:
        """Those at the lags 0 to count - 1, over sd². The process is a moving average of a pure autoregression."""
        order = len(self.ma)
        pure = _autoregressive_autocovariances(self.ar, count + order)
        weights = [ONE, *self.ma]
        overlaps = {shift: dot(weights, weights[abs(shift) :]) for shift in range(-order, order + 1)}
        return [
            sum((overlap * pure[abs(lag + shift)] for shift, overlap in overlaps.items()), ZERO) for lag in range(count)
        ]

    @property
    def stationary_sd(self) -> Expr:
        """That of one value, given no others."""
        return self.sd * sqrt(self.autocovariances(1)[0])


def _autoregressive_autocovariances(ar: tuple[Expr, ...], count: int) -> list[Expr]:
    """The last Yule-Walker equation of each order gives the next autocovariance."""
    partials = partial_autocorrelations(ar)
    predictors = predictors_by_order(partials)
    unexplained = ONE
    for partial in partials:
        unexplained *= (1 - partial) * (1 + partial)
    found = [1 / unexplained]
    for lag in range(1, count):
        found.append(dot(predictors[min(lag, len(ar))], found[::-1]))
    return found


def is_arma(statement: Node) -> bool:
    """Whether a `~` statement has arma(...) on its right."""
    return statement.kind in ("follows", "latent") and statement.children[1].calls(ARMA)


def read_arma(reader: ExpressionReader, call: Node) -> ArmaProcess:
    """The process that a call of arma describes."""
    given = _arguments(reader, call)
    mean, sd = reader.expr(given["mean"]), reader.expr(given["sd"])
    if sd.op is CONSTANT and not 0 < sd.number < float("inf"):
        raise reader.error(f"arma's sd must be finite and above 0, but it is {sd.number:g}.", given["sd"])
    ar, ma = (_coefficients(reader, given[name], name) if name in given else () for name in ("ar", "ma"))
    if any(partial.op is CONSTANT and not abs(partial.number) < 1 for partial in partial_autocorrelations(ar)):
        raise reader.error(
            f"ar={given['ar']} is not stationary{reader.at_fixed_values}: a root of its polynomial lies on or inside "
            "the unit circle. For a unit root, fit the differences, or write y ~ normal(lag(y) + drift, sd).",
            given["ar"],
        )
    return ArmaProcess(mean, sd, ar, ma)


def order_for_arma(reader: ExpressionReader, call: Node) -> SeriesOrder:
    """The order of the rows, which a text that calls arma must give."""
    if reader.binding.series is None:
        raise reader.error("arma needs the order of the rows. Add a line such as: order year", call)
    return reader.binding.series


def check_constant_along(reader: ExpressionReader, call: Node, process: ArmaProcess, series: SeriesOrder) -> None:
    """Refuse coefficients that change within a series."""
    if varying := set(column_names([*process.ar, *process.ma])) - set(map(codes_of, series.by)):
        raise reader.error(
            f"arma's coefficients are the same all along a series, but these vary with {header_of(min(varying))}. "
            "They may be indexed by a column after `by`. For one that changes, write normal(phi*x*lag(y), sd).",
            call,
        )


def _arguments(reader: ExpressionReader, call: Node) -> dict[str, Node]:
    ordered, named = reader.arguments(call)
    if len(ordered) > 2:
        raise reader.error(f"arma takes its coefficients by name: {_SIGNATURE}.", ordered[2])
    given = dict(zip(_ARGUMENTS, ordered, strict=False))
    for name, node in named.items():
        if name not in _ARGUMENTS:
            message = f"arma has no argument called {name}.{suggestion(name, _ARGUMENTS)} Write {_SIGNATURE}."
            raise reader.error(message, node)
        if name in given:
            raise reader.error(f"arma is given its {name} twice. Write {_SIGNATURE}.", node)
        given[name] = node.children[1]
    if missing := [name for name in _ARGUMENTS[:2] if name not in given]:
        raise reader.error(f"arma needs its {' and '.join(missing)}. Write {_SIGNATURE}.", call)
    return given


def _coefficients(reader: ExpressionReader, node: Node, keyword: str) -> tuple[Expr, ...]:
    """One for each lag, up to the last that is not 0."""
    if node.kind == "number" and float(node.text) >= 1 and node.text.isdigit():
        example = ", ".join(f"{keyword}{lag}" for lag in range(1, min(int(node.text), 3) + 1))
        message = f"{keyword} lists the coefficients, one for each lag, and not their number: {keyword}=({example})."
        raise reader.error(message, node)
    coefficients = [reader.expr(child) for child in (node.children if node.kind == "tuple" else (node,))]
    while coefficients and coefficients[-1] is ZERO:
        coefficients.pop()
    if len(coefficients) > MAX_ORDER:
        message = f"{keyword} reaches back {len(coefficients)} rows, and the limit is {MAX_ORDER}."
        raise reader.error(f"{message} For a long season, put its terms or lag(y, k) in the mean.", node)
    return tuple(coefficients)
