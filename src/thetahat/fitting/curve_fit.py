"""`curve_fit`: scipy's signature and return values, on thetahat's search."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from thetahat import families
from thetahat.engine.graph import column, parameter
from thetahat.engine.rows import Rows
from thetahat.engine.tracing import Traced
from thetahat.errors import DataError, FitError, ModelError, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.base import POSITIVE, Domain
from thetahat.findings import warn
from thetahat.fitting.fit import fit_prepared
from thetahat.language.factor import Factor, Recording
from thetahat.language.functions import apply
from thetahat.language.model import Model
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.tables import read
from thetahat.tables.data import Data

#: The model is _Y ~ normal(f(x, ...), _NOISE * _SIGMA).
_Y, _SIGMA, _NOISE = "y data", "sigma of y", "noise_"


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    jac: object = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **solver_options: object,
) -> tuple[Any, ...]:
    """Fit `f(xdata, *parameters)` to `ydata` by least squares, as `scipy.optimize.curve_fit` does, but globally.

    It returns `popt, pcov`, and with `full_output` also `infodict, mesg, ier`. `p0` is optional and only breaks ties.
    `method`, `jac`, `check_finite` and the solver's options are accepted and not needed.
    """
    if solver_options:
        _check_options(solver_options)
    low, high = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    start = None if p0 is None else np.ravel(np.asarray(p0, dtype=float))
    names = _names(f, max(np.size(low), np.size(high)) if start is None else len(start), start is not None)
    ranges = _ranges(names, low, high)
    if start is not None:
        _check_start(start, ranges)
    if np.ndim(ydata) == 0:  # one value stands for every point, and only f knows their number
        trial = np.clip(np.ones(len(names)), low, high) if start is None else start
        with np.errstate(all="ignore"):
            ydata = np.full(np.size(f(_as_given(xdata), *trial)), ydata)
    curve = _Curve.read(f, xdata, ydata, sigma, nan_policy)
    if len(names) > len(curve.y) and np.isinf(np.hstack([low, high])).all():
        raise TypeError(f"{len(names)} parameters cannot be fitted to {len(curve.y)} points.")

    optimum = curve.solve(ranges, start, whitened=False)
    if curve.whitener is not None:  # the fit that ignores the correlations is a safe start
        optimum = curve.solve(ranges, _estimates(optimum, names), whitened=True)
    if solver_options.get("loss", "linear") != "linear":  # a robust loss is no likelihood, so scipy finishes
        from scipy import optimize

        finish: Any = optimize.curve_fit
        arguments = _estimates(optimum, names), sigma, absolute_sigma, check_finite, bounds, method, jac
        return tuple(
            finish(f, xdata, ydata, *arguments, full_output=full_output, nan_policy=nan_policy, **solver_options)
        )
    jacobian, residuals, covariance = _linearise(optimum, names)
    spare = len(residuals) - len(names)
    if not absolute_sigma:
        covariance = covariance * (residuals @ residuals / spare if spare > 0 else np.nan)
    determined = bool(np.isfinite(covariance).all())
    _complain(optimum, names, determined)
    found = _estimates(optimum, names), covariance if determined else np.full_like(covariance, np.inf)
    return (*found, _infodict(jacobian, residuals, curve.calls), "The search converged.", 1) if full_output else found


def _check_options(options: Iterable[str]) -> None:
    """Refuse what scipy would: a misspelt absolute_sigma must not pass for an option of the solver."""
    from scipy import optimize

    takers = curve_fit, optimize.leastsq, optimize.least_squares
    known = {name for taker in takers for name in inspect.signature(taker).parameters}
    for name in options:
        if name in ("args", "kwargs"):
            raise ModelError(f"curve_fit takes no {name}. Bind further arguments with functools.partial or a lambda.")
        if name not in known:
            raise TypeError(f"curve_fit has no argument called {name}.{suggestion(name, sorted(known))}")


def _names(f: Callable[..., Any], count: int, counted: bool) -> list[str]:
    """The parameters' names. Their number is `count` if that was `counted` from p0, else that in f's signature."""
    try:
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        own = [name for name, part in inspect.signature(f).parameters.items() if part.kind in kinds][1:]
    except ValueError:  # a builtin need not have a signature
        own = []
    if not counted and not own and count == 1:
        raise ModelError("The number of parameters cannot be read from f's signature. Give p0 or bounds.")
    count = count if counted or not own else len(own)
    usable = len(own) >= count and _NOISE not in own
    return own[:count] if usable else [f"p{i}" for i in range(count)]


def _ranges(names: list[str], low: ArrayLike, high: ArrayLike) -> dict[str, Domain]:
    if {np.size(low), np.size(high)} - {1, len(names)}:
        raise ModelError(f"bounds must be two numbers, or two lists with a value for each of {len(names)} parameters.")
    lows, highs = np.broadcast_to(low, len(names)), np.broadcast_to(high, len(names))
    ranges = {}
    for name, lower, upper in zip(names, lows, highs, strict=True):
        if not lower < upper:
            raise ModelError(f"bounds puts {name} between {lower:g} and {upper:g}. The first must be below the second.")
        ranges[name] = Domain(float(lower), float(upper), closed_low=True, closed_high=True)
    return ranges


def _check_start(start: Array, ranges: dict[str, Domain]) -> None:
    for value, (name, allowed) in zip(start, ranges.items(), strict=True):
        if value < allowed.low or value > allowed.high:
            raise ModelError(
                f"p0 puts {name} at {value:g}, outside its bounds of {allowed.low:g} and {allowed.high:g}. "
                "Move it inside, or leave p0 out."
            )


class _Stack:
    """Stands in for a 2-D x while f is traced: x[0], x[:, 0] and `a, b = x` give its columns."""

    def __init__(self, parts: tuple[Traced, ...], axis: int) -> None:
        self.parts, self.axis = parts, axis

    def __getitem__(self, key: Any) -> Traced:
        key = key if isinstance(key, tuple) else (key, slice(None))
        if key[1 - self.axis] not in (slice(None), Ellipsis):
            raise TypeError("only whole columns can be traced")
        return self.parts[int(key[self.axis])]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self.parts)))

    @property
    def T(self) -> _Stack:
        return _Stack(self.parts, 1 - self.axis)


@dataclass
class _Curve:
    f: Callable[..., Any]
    x: Any
    y: Array
    errors: Array
    #: The Cholesky factor of a full covariance.
    whitener: Array | None
    #: x as columns of one value per point, and the axis of x that counts them (None if x is one column).
    columns: list[Array]
    axis: int | None
    calls: int = 0

    @staticmethod
    def read(
        f: Callable[..., Any], x: Any, ydata: ArrayLike, sigma: ArrayLike | None, nan_policy: str | None
    ) -> _Curve:
        if nan_policy not in (None, "raise", "omit"):
            raise ModelError(f'nan_policy is None, "raise" or "omit", not {nan_policy!r}.')
        y = np.ravel(np.asarray(ydata, dtype=float))
        if not len(y):
            raise DataError("ydata is empty.")
        spread = np.asarray(1.0 if sigma is None else sigma, dtype=float)
        if spread.size == 1:
            spread = np.full(len(y), spread.item())
        if spread.shape not in ((len(y),), (len(y), len(y))):
            raise DataError(f"ydata has {len(y)} values and sigma has the shape {spread.shape}.")
        x = _as_given(x)
        columns, axis = _columns(x, len(y))
        by_point = np.vstack([y, *(columns or _along_last_axis(x, len(y)))])
        missing = np.isnan(by_point).any(axis=0)
        if nan_policy == "omit" and missing.any():
            kept = np.flatnonzero(~missing)
            return _Curve.read(f, _points(x, kept, len(y), axis), y[kept], spread[np.ix_(*[kept] * spread.ndim)], None)
        if (at := _first(~np.isfinite(by_point).all(axis=0))) is not None:
            raise DataError(f'Point {at + 1} is NaN or infinite. nan_policy="omit" leaves out NaN.', row=at + 1)
        errors = np.abs(spread) if spread.ndim == 1 else np.sqrt(np.abs(np.diag(spread)))
        if (at := _first(~np.isfinite(errors) | (errors == 0))) is not None:
            raise DataError(
                f"sigma must be finite and above 0, but is {errors[at]:g} at point {at + 1}. "
                'To leave a point out, make its y NaN and pass nan_policy="omit".',
                row=at + 1,
            )
        try:
            whitener = linalg.cholesky(spread, lower=True) if spread.ndim == 2 else None
        except linalg.LinAlgError:
            raise DataError("A 2-D sigma is a covariance matrix, so it must be positive definite.") from None
        return _Curve(f, x, y, errors, whitener, columns, axis)

    def _evaluate(self, _: object, *args: Any) -> Any:
        """f on the model's columns and parameters. The first argument only marks the result as one value per row."""
        columns, parameters = args[: len(self.columns)], args[len(self.columns) :]
        self.calls += 1
        if columns and isinstance(columns[0], Traced):
            return self.f(columns[0] if self.axis is None else _Stack(columns, self.axis), *parameters)
        if all(np.array_equal(given, own) for given, own in zip(columns, self.columns, strict=True)):
            return self.f(self.x, *parameters)
        return self.f(columns[0] if self.axis is None else np.stack(columns, axis=self.axis), *parameters)

    def _whiten(self, values: Any) -> Array:
        assert self.whitener is not None
        return np.asarray(
            linalg.solve_triangular(self.whitener, np.broadcast_to(values, len(self.y)), lower=True, check_finite=False)
        )

    def solve(self, ranges: dict[str, Domain], start: Array | None, whitened: bool) -> Optimum:
        """The least-squares fit. If `whitened`, f and y are first rid of the errors' correlations."""
        size = len(self.y)
        columns = {"one for each point": np.ones(size)} | {f"x {i}": values for i, values in enumerate(self.columns)}
        function = (lambda *args: self._whiten(self._evaluate(*args))) if whitened else self._evaluate
        mean = apply("f", function, [*map(column, columns), *map(parameter, ranges)], {})
        normal = families.build("normal", [mean, parameter(_NOISE) * column(_SIGMA)], {}, column(_Y))
        model = Model.from_factors([Factor(_Y, Recording.EXACT, (column(_Y),), normal)], ranges | {_NOISE: POSITIVE})

        columns[_Y] = self._whiten(self.y) if whitened else self.y
        columns[_SIGMA] = np.ones(size) if whitened else self.errors
        rows = Rows(size, {name: np.ascontiguousarray(values) for name, values in columns.items()})
        given = None if start is None else dict(zip(ranges, start.tolist(), strict=True))
        return fit_prepared(model, Data(read(columns), rows, {}, None, 0), start=given).optimum


def _first(bad: Mask) -> int | None:
    return int(bad.argmax()) if bad.any() else None


def _as_given(x: Any) -> Any:
    """x as f gets it: a sequence as an array of floats, and any other object as it is."""
    return np.asarray(x, dtype=float) if isinstance(x, list | tuple | np.ndarray) else x


def _columns(x: Any, size: int) -> tuple[list[Array], int | None]:
    """x as columns of one value per point, and the axis that counts them. No columns if x has another form."""
    try:
        values = np.asarray(x, dtype=float)
    except (TypeError, ValueError):  # scipy hands any object to f
        return [], None
    if values.size == size:
        one_row = values.ndim > 1 and len(values) == 1
        return [values.ravel()], 0 if one_row else None
    if values.ndim > 1 and values[0].size == size:
        return [row.ravel() for row in values], 0
    if values.ndim == 2 and len(values) == size:
        return list(values.T), 1
    return [], None


def _along_last_axis(x: Any, size: int) -> list[Array]:
    """The numbers of an array whose last axis runs over the points, however many axes come before it."""
    return list(x.reshape(-1, size)) if isinstance(x, np.ndarray) and x.shape[-1:] == (size,) else []


def _points(x: Any, kept: Index, size: int, axis: int | None) -> Array:
    """x at the `kept` points. A grid of points is flattened."""
    values = np.asarray(x)
    if axis == 1:
        return values[kept]
    if values.shape[-1:] == (size,):
        return values[..., kept]
    if axis == 0:
        return values.reshape(len(values), size)[:, kept]
    if values.size == size:
        return values.ravel()[kept]
    raise DataError(f'nan_policy="omit" needs an xdata with a value for each of the {size} points. Remove them first.')


def _estimates(optimum: Optimum, names: list[str]) -> Array:
    transform = optimum.likelihood.transform
    return transform.constrain(optimum.theta)[transform.positions(names)]


def _linearise(optimum: Optimum, names: list[str]) -> tuple[Array, Array, Array]:
    """The Jacobian of the residuals over their errors, those residuals, and (JᵀJ)⁻¹, which is NaN if J is singular."""
    likelihood, theta = optimum.likelihood, optimum.theta[None]
    transform, observation = likelihood.transform, likelihood.observations[0]
    at, errors = transform.positions(names), likelihood.rows.columns[_SIGMA]
    residual = observation.distribution.mean() - observation.response
    jacobian = np.nan_to_num(likelihood.jacobian(residual, theta, likelihood.rows)[0][:, at]) / errors[:, None]
    to_natural = transform.jvp(optimum.theta, np.eye(transform.size))[np.ix_(at, at)]
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(jacobian, axis=0)
        _, sizes, directions = np.linalg.svd(np.nan_to_num(jacobian / norms), full_matrices=False)
        root = to_natural @ (directions.T / sizes / norms[:, None])
        regular = len(sizes) == len(names) and sizes[-1] > 1e-9 * sizes[0]
        covariance = root @ root.T if regular else np.full((len(names), len(names)), np.nan)
    residuals = likelihood.evaluate([residual], theta, likelihood.rows)[0, 0] / errors
    return jacobian @ np.linalg.inv(to_natural), residuals, covariance


def _complain(optimum: Optimum, names: list[str], determined: bool) -> None:
    """Pass on the findings about the curve. An exact fit is no fault here, as scipy's users expect."""
    if optimum.has(Status.NOT_CONVERGED):
        raise FitError(next(f.message for f in optimum.findings if f.kind == "not_converged"))
    for finding in optimum.findings:
        if finding.kind in ("unidentified", "multimodal") or (finding.kind == "boundary" and optimum.diverging):
            warn(str(finding))
    if not determined:
        from scipy.optimize import OptimizeWarning

        warn(f"The covariance of {', '.join(names)} could not be estimated.", OptimizeWarning)


def _infodict(jacobian: Array, residuals: Array, calls: int) -> dict[str, Any]:
    """MINPACK's extras: R of the pivoted QR in the transposed `fjac`, the pivots, and Qᵀ·residuals."""
    q, r, pivots = linalg.qr(jacobian, mode="economic", pivoting=True)
    fjac = np.zeros(jacobian.shape)
    fjac[: len(r)] = r
    return {"nfev": calls, "fvec": residuals, "fjac": fjac.T, "ipvt": pivots, "qtf": q.T @ residuals}
