"""A grid of settings, and a model whose tuned constants are coordinates that the solver holds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from thetahat.errors import ModelError, suggestion
from thetahat.language.model import Model
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask

STEPS, NOISE = "steps", "noise"
MAX_SETTINGS, MAX_STEPS = 10_000, 100_000


def read_grid(grid: object) -> dict[str, Array]:
    """Name -> its distinct values, ascending."""
    if not isinstance(grid, Mapping) or not grid:
        raise ModelError(f'The grid is a dict such as {{"alpha": [0.1, 1, 10]}}, not {grid!r:.60}.')
    axes = {}
    for name, given in grid.items():
        if isinstance(given, range) and len(given) > MAX_SETTINGS:
            raise ModelError(f"The grid has {len(given):,} values of {name}, and the limit is {MAX_SETTINGS:,}.")
        try:
            values = np.asarray(given, dtype=float)
        except (TypeError, ValueError):
            values = np.empty(0)
        if not isinstance(name, str) or values.ndim != 1 or not len(values) or not np.isfinite(values).all():
            raise ModelError(f"The grid of {name} is a list of finite numbers, not {given!r:.60}.")
        axes[name] = np.unique(values)
    count = math.prod(map(len, axes.values()))
    if count > MAX_SETTINGS:
        raise ModelError(f"The grid has {count:,} settings, and the limit is {MAX_SETTINGS:,}.")
    return axes


def combinations(axes: Mapping[str, Array]) -> dict[str, Array]:
    """Name -> its value in each setting. The last name varies fastest."""
    return {name: x.ravel() for name, x in zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True)}


def check_special(name: str, values: Array, known: Sequence[str]) -> None:
    """Check a name that is not the model's own."""
    if name not in (STEPS, NOISE):
        raise ModelError(f"The model has no constant {name} to tune.{suggestion(name, [*known, STEPS, NOISE])}")
    if values[0] < 0:
        raise ModelError(f"{name} is 0 or more, not {values[0]:g}.")
    if name == STEPS and (values[-1] > MAX_STEPS or (values != np.floor(values)).any()):
        raise ModelError(
            f"steps are whole numbers up to {MAX_STEPS:,}. The grid goes {values[0]:g} ... {values[-1]:g}."
        )


def with_constants(model: Model, axes: Mapping[str, Array]) -> Model:
    """The model in which these parameters are known numbers, whose values the solver will hold.

    Finite bounds keep a constant from taking up the shift of a centred column.
    """
    bounded = []
    for name, values in axes.items():
        constant = model.parameters.get(name)
        if constant is None or constant.levels is not None or name in model.priors:
            raise ModelError(f"{name} is fixed, indexed or has a prior. A tuned constant is one plain number.")
        for end in (values[-1], values[0]):
            if not constant.allows(end):
                raise ModelError(f"The grid puts {name} at {end:g}, outside its range.")
        limit = 2 * (np.abs(values).max() or 1.0)
        bounded.append(replace(constant, low=np.maximum(constant.low, -limit), high=np.minimum(constant.high, limit)))
    return model.with_parameters(*bounded).with_known(axes)


def constant_mask(likelihood: LogLikelihood, names: Sequence[str]) -> Mask:
    """The coordinates of the constants."""
    return np.isin(np.arange(likelihood.transform.size), likelihood.transform.positions(names))


def by_label(likelihood: LogLikelihood, theta: Array) -> dict[str, float]:
    """The user's parameters at a point."""
    return dict(zip(likelihood.transform.labels, likelihood.transform.constrain(theta).tolist(), strict=True))


def placed(likelihood: LogLikelihood, values: Mapping[str, float], constants: Mapping[str, Array], count: int) -> Array:
    """The point with these values of the user's parameters, once for each of `count` settings of the constants."""
    transform = likelihood.transform
    natural = np.tile([values.get(label, 0.0) for label in transform.labels], (count, 1))
    for name, own in constants.items():
        natural[:, transform.layout[name]] = own
    return transform.unconstrain(natural)
